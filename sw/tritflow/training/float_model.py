"""The network with batch norm and float activations, whose weights anneal to integers."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Generator, Tensor, nn
from torch.nn import functional

from tritflow.training.architecture import ConvolutionSpec
from tritflow.training.layers import QuantisedConv2d, QuantisedReLU, apply_pool

LOGIT_GAIN = 2.0

# Quantisation step by activation bits, in batch norm output units. Powers of two make a shortcut
# between any two widths a shift. Wider activations are rounded only in the integer stage, which is
# faster and costs no accuracy.
_LOW_PRECISION_STEPS = {1: 1.0, 2: 0.5, 3: 0.5, 4: 0.5, 5: 0.25}


def get_activation_step(spec: ConvolutionSpec) -> float | None:
    """Return the step with which a layer's outputs are trained, or None if they stay float."""
    return None if spec.is_projection else _LOW_PRECISION_STEPS.get(spec.precision.activation_bits)


class FloatModel(nn.Module):
    """FP32 until `is_quantised`; then `blend` takes the weights from float at 0 to integer at 1."""

    centre: Tensor
    blend: Tensor

    def __init__(
        self, specs: Sequence[ConvolutionSpec], dense_spec: ConvolutionSpec, generator: Generator
    ) -> None:
        super().__init__()
        self.specs = specs
        self.convolutions = nn.ModuleList(
            QuantisedConv2d(spec, generator, per_channel=True) for spec in specs
        )
        self.norms = nn.ModuleList(nn.BatchNorm2d(spec.output.channels) for spec in specs)
        # One scale for all classes, so that the largest integer logit is the prediction.
        self.dense = QuantisedConv2d(dense_spec, generator, per_channel=False)
        self.bias = nn.Parameter(torch.zeros(dense_spec.output.channels))
        self.register_buffer("centre", torch.zeros(dense_spec.fan_in))
        self.register_buffer("blend", torch.zeros(()), persistent=False)
        self.is_quantised, self.momentum = False, 0.1

    def set_blend(self, blend: Tensor) -> None:
        self.blend.copy_(blend)

    def forward(self, feature_maps: Tensor) -> Tensor:
        features = self.extract_features(feature_maps)
        # Centring prevents a flipped weight from offsetting a logit for every frame.
        centre = features.mean(0) if self.training else self.centre
        self.centre.lerp_(centre.detach(), self.momentum)
        weights = self._blend_weights(self.dense).flatten(1)
        return functional.linear((features - centre) * LOGIT_GAIN, weights, self.bias)

    def extract_features(self, feature_maps: Tensor) -> Tensor:
        """Return the dense layer's inputs."""
        tensors = [feature_maps]
        for index, (convolution, norm) in enumerate(
            zip(self.convolutions, self.norms, strict=True)
        ):
            spec = self.specs[index]
            outputs = norm(convolution.convolve(tensors[spec.source], self.get_weights(index)))
            if spec.shortcut is not None:
                outputs = outputs + tensors[spec.shortcut]
            if not spec.is_projection:
                outputs = apply_pool(self.activate(index, outputs), spec)
            tensors.append(outputs)
        return self.pool_features(tensors[-1])

    def pool_features(self, feature_maps: Tensor) -> Tensor:
        """Flatten the last feature maps, or average them if the dense layer has a pool."""
        if not self.dense.spec.has_global_pool:
            return feature_maps.flatten(1)
        return global_sum_pool(feature_maps) / feature_maps[0, 0].numel()

    def get_weights(self, index: int) -> Tensor:
        """Return the weights of convolution `index` for this step."""
        return self._blend_weights(self.convolutions[index])

    def activate(self, index: int, outputs: Tensor) -> Tensor:
        """Apply the activation function of convolution `index`."""
        spec = self.specs[index]
        if not self.is_quantised or (step := get_activation_step(spec)) is None:
            return outputs.relu_()
        return QuantisedReLU.apply(outputs, step, spec.precision.max_activation)

    def _blend_weights(self, convolution: Any) -> Tensor:
        return convolution.blend_weights(self.blend) if self.is_quantised else convolution.weight

    def freeze_convolutions(self) -> None:
        """Quantise every weight, and freeze all weights except the dense layer's."""
        self.is_quantised = True
        self.blend.fill_(1)
        for convolution, _, _ in self.iterate_layers():
            convolution.freeze_weights()

    def iterate_layers(self) -> Iterator[tuple[Any, Any, bool]]:
        """Yield each convolution, its batch norm, and whether it only feeds a depthwise layer.

        Such an output may have any step in each channel, unless it is the sum of two branches.
        """
        feeds_depthwise = []
        for tensor, spec in enumerate(self.specs, 1):
            readers = [each for each in self.specs if tensor in (each.source, each.shortcut)]
            feeds_depthwise.append(
                spec.shortcut is None and len(readers) == 1 and readers[0].depthwise
            )
        return zip(self.convolutions, self.norms, feeds_depthwise, strict=True)

    @torch.no_grad()
    def calibrate_batch_norm(self, sample: Tensor) -> None:
        """Replace the running statistics, which are noisy for small batches, by `sample`'s."""
        previous_momentum = self.momentum
        self._set_momentum(1.0)
        self.train()(sample)
        self._set_momentum(previous_momentum)

    def _set_momentum(self, momentum: float) -> None:
        self.momentum = momentum
        for _, norm, _ in self.iterate_layers():
            norm.momentum = momentum


def global_sum_pool(feature_maps: Tensor) -> Tensor:
    # Summing the channels-last view keeps the gradient channels-last too.
    return feature_maps.permute(0, 2, 3, 1).sum((1, 2))
