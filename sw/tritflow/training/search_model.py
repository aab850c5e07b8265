"""A float model whose channel counts, activation bits and densities are trained too."""

import torch
from torch import Generator, Tensor, nn

from tritflow.training.architecture import TERNARY_BITS
from tritflow.training.area_model import AreaModel
from tritflow.training.float_model import FloatModel
from tritflow.training.search_space import SearchSpace

MAX_SHRINKAGE = 16.0  # Every variable is then at a bound.

_LOGIT_SCALE = 0.25  # Slows the variables, whose gradients are noisy, relative to Adam's rate.
_MAX_NEWTON_STEP, _FINITE_DIFFERENCE = 0.5, 0.01
_SHRINK_FRACTION = 0.3  # Of the search. The target falls to the budget over this time.
_INITIAL_SHRINKAGE = -4.0  # Each variable starts within 2% of its range from its maximum.
_ACTIVATION_RANGE = 4.0  # In batch norm output units.
_CHANNEL_JITTER = 0.1  # The standard deviation of a channel count's logarithm.
_WEIGHT_NOISE_SCALE = 0.5  # Training adapts to a fixed rounding error, but not to noise.
_NOISE_TABLE_SIZE = 65_537


class SearchModel(FloatModel):
    """Every forward pass has the target area, so the loss alone decides how it is allocated.

    A variable's fraction of its log range is `sigmoid(logit - shrinkage)`. A Newton step solves for
    the `shrinkage` at which `area_model` gives the target. Gradients pass through that step, so
    raising one variable is charged for lowering the others.
    """

    low: Tensor
    high: Tensor
    shrinkage: Tensor
    progress: Tensor
    noise_table: Tensor

    def __init__(
        self, space: SearchSpace, area_model: AreaModel, target_luts: int, generator: Generator
    ) -> None:
        super().__init__(space.specs, space.architecture.build_dense(space.class_count), generator)
        self.layers, self.area_model, self.target_luts = space.layers, area_model, target_luts
        self.logits = nn.Parameter(torch.zeros(len(space.low)))
        self.register_buffer("low", torch.tensor(space.low).float())
        self.register_buffer("high", torch.tensor(space.high).float())
        self.register_buffer("shrinkage", torch.tensor(_INITIAL_SHRINKAGE))
        self.register_buffer("progress", torch.zeros(()))
        self.register_buffer("noise_table", torch.randn(_NOISE_TABLE_SIZE, generator=generator))
        self.initial_luts = float(area_model(self.compute_values(self.shrinkage).detach()))
        self._values: tuple[Tensor, ...] = ()

    def set_progress(self, progress: Tensor) -> None:
        self.progress.copy_(progress)

    def compute_values(self, shrinkage: Tensor | float) -> Tensor:
        fractions = (self.logits * _LOGIT_SCALE - shrinkage).sigmoid()
        return self.low * (self.high / self.low) ** fractions

    def forward(self, feature_maps: Tensor) -> Tensor:
        self._values = self.compute_values(self._solve_shrinkage()).unbind()
        return super().forward(feature_maps)

    def get_weights(self, index: int) -> Tensor:
        """Add noise in proportion to the error of ternarising Gaussian weights at this density."""
        weights, spec = super().get_weights(index), self.specs[index]
        if spec.precision.weight_bits != TERNARY_BITS:
            return weights
        density = self._values[self.layers[index].density]
        threshold = torch.special.ndtri(1 - density / 2)
        squared_correlation = (-threshold.square()).exp() * (2 / torch.pi) / density
        noise_std = (1 / squared_correlation - 1).sqrt() * (_WEIGHT_NOISE_SCALE / spec.fan_in**0.5)
        return weights + noise_std * self._draw_noise(weights.numel(), index).view_as(weights)

    def activate(self, index: int, outputs: Tensor) -> Tensor:
        """Round to a fractional bit width, and drop the channels above a jittered count."""
        layer = self.layers[index]
        step = _ACTIVATION_RANGE / (self._values[layer.bits].exp2() - 1)
        outputs = nn.functional.hardtanh(outputs, 0, _ACTIVATION_RANGE)
        with torch.no_grad():
            levels = outputs / step
            rounding_errors = levels.round().sub_(levels)
        outputs = outputs.addcmul(rounding_errors, step)
        if self.specs[index].depthwise and layer.channels == self.layers[0].input_channels:
            return outputs
        jitter = self._draw_noise(1, len(self.layers) + layer.channels) * _CHANNEL_JITTER
        channel_indices = torch.arange(outputs.shape[1], device=outputs.device)
        mask = (self._values[layer.channels] * jitter.exp() - channel_indices).clamp(0, 1)
        return outputs * mask.view(-1, 1, 1)

    def _solve_shrinkage(self) -> Tensor:
        remaining = (1 - self.progress / _SHRINK_FRACTION).clamp(min=0)
        target = self.target_luts * (self.initial_luts / self.target_luts) ** remaining
        luts = self.area_model(self.compute_values(self.shrinkage))
        with torch.no_grad():
            shrunk_luts = self.area_model(self.compute_values(self.shrinkage + _FINITE_DIFFERENCE))
            slope = ((luts - shrunk_luts) / _FINITE_DIFFERENCE).clamp(min=1e-3)
        step = ((luts - target) / slope).clamp(-_MAX_NEWTON_STEP, _MAX_NEWTON_STEP)
        shrinkage = self.shrinkage + step
        self.shrinkage.copy_(shrinkage.detach().clamp(-MAX_SHRINKAGE, MAX_SHRINKAGE))
        return shrinkage

    def _draw_noise(self, count: int, stream: int) -> Tensor:
        """Return standard normal values. They depend only on `progress`, so a run can resume."""
        start = ((self.progress * 2**22).long() + stream) * 7_919 * (2 * stream + 1)
        indices = torch.arange(count, device=start.device) + start
        return self.noise_table.take(indices % _NOISE_TABLE_SIZE)
