"""The assignment of a layer's weights to lanes, taps and phases."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from tritflow_hw.arithmetic.activation import uses_thresholds
from tritflow_hw.arithmetic.dot_product import DotProducts
from tritflow_hw.arithmetic.weight_statistics import (
    ConstantWeights,
    MultiplexedWeights,
    compute_weight_statistics,
)
from tritflow_hw.backends.dataflow.lowering import LoweredOp
from tritflow_hw.backends.dataflow.schedule import CHANNELS, COLUMNS, get_row_major_indices
from tritflow_hw.integers import ceil_div
from tritflow_ir.types import Integers


class Folding(NamedTuple):
    """The operands of `pixel_count` outputs arrive as `grid_shape` beats of `beat_shape` each.

    `pe_count` lanes iterate over the outputs, `simd_width` taps at a time, and an element is
    `digit_width` bits of a code. For each of the three, 0 means that there is no such folding.
    """

    op: LoweredOp
    beat_shape: tuple[int, ...]
    grid_shape: tuple[int, ...]
    pixel_count: int
    pe_count: int = 0
    simd_width: int = 0
    digit_width: int = 0

    @property
    def lane_count(self) -> int:
        """The output lanes of each pixel."""
        if self.op.is_channelwise:
            return self.beat_shape[CHANNELS]
        return self.pe_count or len(self.op.weights)


class FoldingStatistics(NamedTuple):
    """What a folding's cost depends on.

    A tap is active if it is non-zero in any phase, and masked if it is also zero in another.
    """

    phase_count: int
    taps_per_lane: int
    active_tap_count: int
    max_active_taps_per_lane: int
    adder_count: int
    lanes_per_element: int
    masked_tap_count: int
    max_value: int  # Of an element.
    weights: ConstantWeights | MultiplexedWeights | None  # None if the weights are ternary.


@lru_cache(maxsize=8192)  # The search visits each folding under many schedules.
def compute_folding_statistics(folding: Folding) -> FoldingStatistics:
    products = build_dot_products(folding)
    is_active = products.weights.any(axis=0)
    active_taps_by_lane = is_active.sum(axis=1)
    lanes_share_elements = np.array_equal(*products.taps[[0, folding.lane_count - 1]])
    return FoldingStatistics(
        phase_count=products.phase_count,
        taps_per_lane=products.taps.shape[1],
        active_tap_count=int(active_taps_by_lane.sum()),
        max_active_taps_per_lane=int(active_taps_by_lane.max()),
        adder_count=int(np.maximum(active_taps_by_lane - 1, 0).sum()),
        lanes_per_element=folding.lane_count if lanes_share_elements else 1,
        masked_tap_count=int((is_active & ~products.weights.all(axis=0)).sum()),
        max_value=int(products.max_values.max()),
        weights=None if products.is_ternary else compute_weight_statistics(products),
    )


def build_dot_products(folding: Folding) -> DotProducts:
    op, element_count = folding.op, math.prod(folding.beat_shape)
    if op.is_channelwise:
        assign_weights = _assign_channelwise if op.window else _assign_global_channelwise
    else:
        assign_weights = _assign_time_multiplexed if folding.pe_count else _assign_constant
    weights, taps = assign_weights(folding)
    max_codes = op.input_encoding.max_values
    has_fixed_channels = not folding.pe_count and folding.beat_shape[CHANNELS] == len(max_codes)
    max_codes = np.resize(max_codes, element_count) if has_fixed_channels else max_codes.max()
    if op.is_join:
        operand_size = element_count // len(op.operand_max_codes)
        max_codes = np.minimum(max_codes, np.repeat(op.operand_max_codes, operand_size))
    if folding.digit_width:
        max_codes = np.minimum(max_codes, 2**folding.digit_width - 1)
    is_phase_invariant = (weights == weights[0]).all()
    return DotProducts(
        weights[:1] if is_phase_invariant else weights,
        taps,
        np.broadcast_to(max_codes, element_count),
    )


# Each `_assign_*` returns the weights (phases x lanes x taps), and the index of the element that
# each tap reads (lanes x taps).


def _assign_channelwise(folding: Folding) -> tuple[Integers, Integers]:
    op, pixel_count, lane_count = folding.op, folding.pixel_count, folding.lane_count
    taps = _get_patch_indices(folding).transpose(0, 3, 1, 2).reshape(pixel_count * lane_count, -1)
    weights = op.weights[op.get_channel_grid(lane_count)]
    weights = weights.reshape(folding.grid_shape[CHANNELS], lane_count, -1)
    return np.tile(weights, (1, pixel_count, 1)), taps


def _assign_global_channelwise(folding: Folding) -> tuple[Integers, Integers]:
    _, pixel_count, lane_count = folding.beat_shape
    taps = get_row_major_indices(*folding.beat_shape)[0].T
    if folding.op.has_unit_weights:
        return np.ones((1, lane_count, pixel_count), int), taps
    weights = folding.op.weights.transpose(3, 1, 2, 0)
    by_beat = _split_into_beats(weights, folding.grid_shape, folding.beat_shape)
    return by_beat.reshape(-1, pixel_count, lane_count).transpose(0, 2, 1), taps


def _assign_constant(folding: Folding) -> tuple[Integers, Integers]:
    """Every output has a lane, and reads all taps of its pixel in one beat."""
    patch_indices = _get_patch_indices(folding)
    by_beat = _split_into_beats(folding.op.weights, folding.grid_shape, patch_indices.shape[1:])
    taps = patch_indices.reshape(folding.pixel_count, -1).repeat(len(by_beat), axis=0)
    return np.tile(by_beat[:, 0], (1, folding.pixel_count, 1)), taps


def _assign_time_multiplexed(folding: Folding) -> tuple[Integers, Integers]:
    """There is one phase for each output fold, within each SIMD part of each beat."""
    op, pe_count, simd_width = folding.op, folding.pe_count, folding.simd_width
    weights = _split_into_beats(_fill_unused_weights(op), folding.grid_shape, folding.beat_shape)
    output_count, beat_count, tap_count = weights.shape
    if simd_width:
        padded_shape = output_count, beat_count, ceil_div(tap_count, simd_width) * simd_width
        weights, tap_count = _pad_with_zeros(weights, padded_shape), simd_width
    by_fold = weights.reshape(output_count, -1, tap_count)[op.get_channel_grid(pe_count)]
    by_phase = by_fold.transpose(2, 0, 1, 3).reshape(-1, pe_count, tap_count)
    return by_phase, np.broadcast_to(np.arange(tap_count), (pe_count, tap_count))


@lru_cache(maxsize=64)
def _fill_unused_weights(op: LoweredOp) -> Integers:
    """Give constant outputs another output's weights, as zeros would make binary weights ternary.

    The thresholds of a constant output are beyond any sum.
    """
    min_outputs, max_outputs = op.trace.output_bounds
    is_variable = min_outputs != max_outputs
    if is_variable.all() or not uses_thresholds(op.trace):
        return op.weights
    return np.where(is_variable[:, None, None, None], op.weights, op.weights[is_variable.argmax()])


def _get_patch_indices(folding: Folding) -> Integers:
    """Return the element indices of each pixel's patch: pixels x rows x columns x lanes."""
    indices, window = get_row_major_indices(*folding.beat_shape), folding.op.window
    if window is None:
        return indices[None]
    starts = window.stride[COLUMNS] * np.arange(folding.pixel_count)
    return np.stack([indices[:, start : start + window.kernel[COLUMNS]] for start in starts])


def _split_into_beats(
    weights: Integers, grid_shape: tuple[int, ...], beat_shape: tuple[int, ...]
) -> Integers:
    """Partition each output's weights as its operands are: outputs x beats x elements."""
    output_count, axes = len(weights), list(zip(grid_shape, beat_shape, strict=True))
    padded = _pad_with_zeros(weights, (output_count, *map(math.prod, axes)))
    tiled = padded.reshape(output_count, *(size for axis in axes for size in axis))
    return tiled.transpose(0, 1, 3, 5, 2, 4, 6).reshape(output_count, math.prod(grid_shape), -1)


def _pad_with_zeros(weights: Integers, shape: tuple[int, ...]) -> Integers:
    if weights.shape == shape:
        return weights
    return np.pad(weights, [(0, pad_size) for pad_size in np.subtract(shape, weights.shape)])
