"""The constants that turn each channel's unsigned sum into its output code."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tritflow_hw.backends.sequential.kernel import Kernel, StoredTensor
from tritflow_ir.activations import Requantiser, Thresholds
from tritflow_ir.types import Integers


@dataclass(frozen=True, kw_only=True)
class ChannelConstants:
    """`(sum * multiplier + offset + increment) >> shift`, for a sum in `min_sum..max_sum`.

    `special_increment` replaces `increment` as `Requantiser.get_rounding_increments` describes.
    With `thresholds`, the code is instead the number of them that `sum + offset` reaches.
    """

    min_sum: int
    max_sum: int
    offset: int
    multiplier: int = 1
    shift: int = 0
    increment: int = 0
    special_increment: int = 0
    rounds_to_even: bool = False
    thresholds: tuple[int, ...] = ()

    @property
    def needs_rounding(self) -> bool:
        return self.increment != self.special_increment

    @property
    def total_range(self) -> tuple[int, int]:
        """The extremes of the total, before and after the increment."""
        increments = 0, self.increment, self.special_increment
        return (
            self.min_sum * self.multiplier + self.offset + min(increments),
            self.max_sum * self.multiplier + self.offset + max(increments),
        )

    def scale(self, exponent: int) -> ChannelConstants:
        """Return an equal function whose total is `2**exponent` times this one's."""
        return replace(
            self,
            multiplier=self.multiplier << exponent,
            offset=self.offset << exponent,
            shift=self.shift + exponent,
            increment=self.increment << exponent,
            special_increment=self.special_increment << exponent,
        )


def compute_channel_constants(
    kernel: Kernel, tensors: Sequence[StoredTensor], element_width: int
) -> list[ChannelConstants]:
    corrections = _compute_corrections(kernel, tensors, element_width)
    output = None if kernel.output is None else tensors[kernel.output]
    code_offset = output.offset if output else 0
    sums = zip(corrections, *(bound.tolist() for bound in kernel.bounds), strict=True)
    channels = [
        ChannelConstants(min_sum=low - correction, max_sum=high - correction, offset=correction)
        for correction, low, high in sums
    ]
    if isinstance(activation := kernel.activation, Requantiser):
        return _apply_requantiser(channels, activation, code_offset)
    if isinstance(activation, Thresholds) and output:
        return _apply_thresholds(channels, activation, output)
    return [replace(channel, offset=channel.offset - code_offset) for channel in channels]


def _compute_corrections(
    kernel: Kernel, tensors: Sequence[StoredTensor], element_width: int
) -> Integers:
    """Return each accumulator minus the engine's sum, which adds codes and their complements."""
    offsets = np.array([tensors[access.tensor].offset for access in kernel.row_accesses])
    if kernel.is_maximum:
        return (offsets[0] * kernel.weights.any(axis=1)).astype(object)
    corrections = kernel.bias - (2**element_width - 1) * kernel.digits.negative_sums
    for offset in set(offsets.tolist()) - {0}:
        weights = kernel.weights[:, offsets[kernel.patch[:, 0]] == offset]
        corrections += weights.sum(axis=1).astype(object) * offset
    return corrections


def _apply_requantiser(
    channels: Sequence[ChannelConstants], requantiser: Requantiser, code_offset: int
) -> list[ChannelConstants]:
    columns = requantiser.multiplier, requantiser.offset, requantiser.shift
    rows = np.stack([*columns, *requantiser.get_rounding_increments()], axis=1).tolist()
    results = []
    for channel, (multiplier, offset, shift, ordinary, special) in zip(channels, rows, strict=True):
        offset += channel.offset * multiplier
        ordinary, special = ordinary - (code_offset << shift), special - (code_offset << shift)
        if ordinary == special:
            offset, ordinary, special = offset + ordinary, 0, 0
            while shift and not multiplier % 2:
                multiplier, offset, shift = multiplier // 2, offset // 2, shift - 1
        results.append(
            replace(
                channel,
                multiplier=multiplier,
                offset=offset,
                shift=shift,
                increment=ordinary,
                special_increment=special,
                rounds_to_even=requantiser.rounding == "ROUND",
            )
        )
    return results


def _apply_thresholds(
    channels: Sequence[ChannelConstants], activation: Thresholds, output: StoredTensor
) -> list[ChannelConstants]:
    """Each code above 0 gets a threshold on the sum's excess over its minimum."""
    indices = np.arange(max(1, output.max_code)) + output.offset - activation.low
    results = []
    for channel, row in zip(channels, activation.thresholds, strict=True):
        unreachable = channel.max_sum - channel.min_sum + 1
        excesses = np.clip(row - (channel.min_sum + channel.offset), 0, unreachable)
        thresholds = np.r_[0, excesses, unreachable].take(indices + 1, mode="clip")
        results.append(
            replace(channel, offset=-channel.min_sum, thresholds=tuple(thresholds.tolist()))
        )
    return results
