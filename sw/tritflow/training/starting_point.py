"""Initialises a `FloatModel` so that it computes what an existing model does."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from torch import Generator, Tensor, nn

from tritflow.training.architecture import TERNARY_BITS, ConvolutionSpec
from tritflow.training.checkpoints import compute_digest
from tritflow.training.float_model import LOGIT_GAIN, FloatModel, get_activation_step
from tritflow.training.layers import apply_pool
from tritflow_ir.quantiser import InputQuantiser

_MIN_RATE_FACTOR, _FLOAT_RATE_FACTOR = 0.1, 0.3  # Of the learning rates of a run from scratch.
_FULL_RATE_ERROR = 0.6  # As a fraction of the error of guessing.
_MIN_STD = 1e-3  # Relative to the layer's, so that a constant channel can learn again.


@dataclass
class SourceLayer:
    """`convolve(input, weights) + bias + shortcut * shortcut_gain`, then a ReLU unless linear.

    Batch norm is already folded. `weights` is outputs x inputs x rows x columns.
    """

    spec: ConvolutionSpec
    weights: Tensor
    bias: Tensor
    shortcut_gain: Tensor | float = 1
    is_linear: bool = True


@dataclass(frozen=True, kw_only=True)
class StartingPoint:
    """A model whose input is the bytes of `quantiser`.

    If `is_quantised`, its weights are already on their grids, and its activations are integers.
    `teacher` takes the same bytes. The dense weights of `new_classes` are still to be found.
    """

    layers: Sequence[SourceLayer] = field(repr=False)
    dense: SourceLayer = field(repr=False)
    quantiser: InputQuantiser
    is_quantised: bool
    new_classes: tuple[int, ...] = ()
    teacher: nn.Module | None = field(default=None, repr=False)
    digest: str = field(init=False)  # Identifies the weights among checkpoints.

    def __post_init__(self) -> None:
        layers = *self.layers, self.dense
        parts = [(each.spec, each.weights.numpy(), each.bias.numpy()) for each in layers]
        object.__setattr__(self, "digest", compute_digest(*sum(parts, ())))

    @torch.no_grad()
    def initialise_model(self, model: FloatModel, sample: Tensor, generator: Generator) -> None:
        """Set every parameter of `model`, with batch norm statistics from `sample`.

        A tensor of this model is `tensor * scale + offset` in terms of the one in `model`, where
        scales are near one. The offset lifts a linear layer's outputs clear of the ReLU.
        """
        device, model.is_quantised = sample.device, self.is_quantised
        model.blend.fill_(self.is_quantised)
        tensors, scales = [sample], [1.0]
        offsets = [sample.new_zeros(sample.shape[1])]
        for layer, convolution, norm in zip(
            self.layers, model.convolutions, model.norms, strict=True
        ):
            spec, weights = layer.spec, layer.weights.to(device)
            bias = layer.bias.to(device) + _sum_offsets(weights, offsets[spec.source], spec)
            weights = weights * scales[spec.source]
            branch = convolution.convolve(tensors[spec.source], weights, bias)
            outputs, gain = branch, torch.as_tensor(layer.shortcut_gain, device=device)
            if spec.shortcut is not None:
                shortcut_offset = (offsets[spec.shortcut] * gain).view(-1, 1, 1)
                branch, gain = branch + shortcut_offset, gain * scales[spec.shortcut]
                outputs = branch + tensors[spec.shortcut] * gain.view(-1, 1, 1)

            scale = self._choose_scale(layer, outputs)
            if spec.shortcut and self.layers[spec.shortcut - 1].spec.is_projection:
                for parameter in model.norms[spec.shortcut - 1].parameters():
                    parameter.mul_(gain / scale)
            elif spec.shortcut is not None:
                scale = float(gain.mean())
            is_lifted = layer.is_linear and not spec.is_projection
            offset = outputs.amin((0, 2, 3)) if is_lifted else torch.zeros_like(bias)

            std, mean = torch.std_mean(branch, (0, 2, 3))
            norm.weight.copy_((std / scale).clamp(min=_MIN_STD))
            norm.bias.copy_((mean - offset) / scale)
            weights = self._create_latent_weights(weights, spec, generator)
            convolution.weight.copy_(weights / _compute_row_norms(weights))
            outputs = (outputs - offset.view(-1, 1, 1)) / scale
            if not spec.is_projection:
                outputs = apply_pool(model.activate(len(tensors) - 1, outputs), spec)
            tensors.append(outputs)
            scales.append(scale)
            offsets.append(offset * (spec.pool.gain if spec.pool else 1))

        spec, weights = self.dense.spec, self.dense.weights.to(device)
        bias = self.dense.bias.to(device) + _sum_offsets(weights, offsets[-1], spec)
        weights = weights * scales[-1]
        centre = model.pool_features(tensors[-1]).mean(0)
        bias = bias + weights.flatten(1) @ centre
        if self.is_quantised:  # The logits' means describe the old data's classes.
            bias = torch.zeros_like(bias)
        model.bias.copy_(bias)
        model.dense.weight.copy_(self._create_latent_weights(weights, spec, generator) / LOGIT_GAIN)
        model.calibrate_batch_norm(sample)

    @torch.no_grad()
    def adapt_to_labels(self, model: FloatModel, sample: Tensor, targets: Tensor) -> float:
        """Fit the dense weights of new classes, and return a factor for the learning rates.

        A model that already classifies `sample` well must not forget, and one from an unrelated
        radar must change as fast as a new one.
        """
        if not self.is_quantised:
            return _FLOAT_RATE_FACTOR
        features = model.extract_features(sample)
        features = features - features.mean(0)
        weights = model.dense.weight.view(targets.shape[1], -1)
        if new_classes := list(self.new_classes):
            fitted = _fit_ridge_regression(features, targets)
            weights[new_classes] = fitted[new_classes] * weights.std() / (fitted.std() + 1e-30)
        error = ((features @ weights.T).argmax(1) != targets.argmax(1)).float().mean()
        relative_error = float(error) / (1 - 1 / len(weights))
        return min(max((relative_error / _FULL_RATE_ERROR) ** 2, _MIN_RATE_FACTOR), 1)

    def _choose_scale(self, layer: SourceLayer, outputs: Tensor) -> float:
        """Keep the step of narrow integers, and give other outputs unit variance."""
        if self.is_quantised and (step := get_activation_step(layer.spec)):
            return 1 / step
        return float(outputs.var((0, 2, 3)).mean().sqrt()) or 1.0

    def _create_latent_weights(
        self, weights: Tensor, spec: ConvolutionSpec, generator: Generator
    ) -> Tensor:
        """Spread ternary zeros below the threshold, so that they quantise to the same values.

        The threshold is relative to each channel's mean magnitude, and so to its density.
        """
        if not self.is_quantised or spec.precision.weight_bits != TERNARY_BITS:
            return weights
        rows = weights.flatten(1)
        densities = (rows != 0).float().mean(1, keepdim=True)
        limits = rows.abs().amax(1, keepdim=True) * densities / densities.max()
        noise = torch.rand(rows.shape, generator=generator).to(rows.device) - 0.5
        return torch.where(rows == 0, noise * limits, rows).view_as(weights)


def _fit_ridge_regression(features: Tensor, targets: Tensor) -> Tensor:
    """Return classes x features weights. The dual form's size does not grow with the features."""
    gram = features.double() @ features.double().T
    gram.diagonal().add_(gram.trace() / features.shape[1] + 1e-9)
    return torch.linalg.solve(gram, (targets - targets.mean(0)).double()).T.float() @ features


def _sum_offsets(weights: Tensor, offsets: Tensor, spec: ConvolutionSpec) -> Tensor:
    """Return what a constant in each input channel adds to each output, ignoring padding."""
    return scale_inputs(weights, offsets, spec).sum((1, 2, 3))


def scale_inputs(weights: Tensor, factors: Tensor, spec: ConvolutionSpec) -> Tensor:
    """Return `weights` times one factor for each input channel."""
    return weights * factors.view((-1, 1, 1, 1) if spec.depthwise else (-1, 1, 1))


def _compute_row_norms(weights: Tensor) -> Tensor:
    return weights.square().sum((1, 2, 3), keepdim=True).sqrt().clamp(min=1e-30)
