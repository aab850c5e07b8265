"""Rounds a model's gains to powers of two, so that its requantisers need no multiplier."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor

from tritflow.training.float_model import FloatModel, get_activation_step

_ROUNDING_RATE = 0.2  # The fraction of a frozen gain's log error removed per step.


class ShiftRounding:
    """Progressively freezes gains at powers of two, while the trainable gains compensate.

    The convolutions must be frozen: a flipped weight would change a channel's variance and gain.
    With more `multiplier_bits` than one, only layers whose wide sums leave no room for a multiplier
    are rounded.
    """

    def __init__(self, model: FloatModel, multiplier_bits: int = 1) -> None:
        self.model, self.multiplier_bits = model, multiplier_bits
        # A gain that is rounded together with the next layer's stays frozen throughout.
        self.frozen_masks = [
            torch.full_like(norm.weight, multiplier_bits == 1, dtype=torch.bool)
            for _, norm, _ in model.iterate_layers()
        ]
        for frozen_mask, (_, norm, _) in zip(
            self.frozen_masks, model.iterate_layers(), strict=True
        ):
            norm.weight.register_hook(partial(Tensor.masked_fill, mask=frozen_mask, value=0))

    @torch.no_grad()
    def set_progress(self, progress: Tensor | float) -> None:
        """Round no gain at `progress` 0 and all from 1, by layer and then by rounding error."""
        exponents = list(self._iterate_exponents())
        for index, (norm, frozen_mask, exponent) in enumerate(exponents):
            # Each layer starts when the one before it is half done.
            fraction = (progress * (len(exponents) + 1) - index) / 2
            error = exponent.round() - exponent
            frozen_mask.copy_(error.abs().argsort().argsort() < fraction * len(error))
            factor = (error * frozen_mask * _ROUNDING_RATE).exp2()
            norm.weight.mul_(factor)
            norm.bias.mul_(factor)

    def _iterate_exponents(self) -> Iterator[tuple[Any, Tensor, Tensor]]:
        """Yield each batch norm that has gains to round, its frozen mask, and log2 of the gains.

        A high-precision activation before a depthwise layer may have any step, so there only the
        product of the two layers' gains must be a power of two.
        """
        # Low-precision steps are powers of two, so they do not affect which gains are.
        log_gains: list[Tensor | float] = [0]  # By tensor: what remains to be rounded.
        for frozen_mask, (convolution, norm, feeds_depthwise) in zip(
            self.frozen_masks, self.model.iterate_layers(), strict=True
        ):
            std = (norm.running_var + norm.eps).sqrt()  # A dead channel has no variance.
            gain = norm.weight.abs() * convolution.quantise_weights()[1].flatten() / std
            log_gain = gain.clamp(min=1e-9).log2() + log_gains[convolution.spec.source]
            is_deferred = feeds_depthwise and get_activation_step(convolution.spec) is None
            log_gains.append(log_gain if is_deferred else 0)
            is_shift = min(self.multiplier_bits, convolution.spec.max_multiplier_bits) == 1
            if is_shift and not is_deferred:
                yield norm, frozen_mask, log_gain
