"""Sizes an engine's datapath for the kernels that it must run."""

from collections.abc import Sequence
from typing import Any

from tritflow_hw.backends.sequential.activation import ChannelConstants, compute_channel_constants
from tritflow_hw.backends.sequential.instructions import choose_delta_width
from tritflow_hw.backends.sequential.lanes import LaneMapping
from tritflow_hw.engine_parameters import EngineParameters
from tritflow_hw.integers import get_bit_width, get_signed_bit_width
from tritflow_hw.target.cell_costs import CellCosts
from tritflow_ir.quantiser import InputQuantiser


def size_datapath(
    mapping: LaneMapping,
    quantiser: InputQuantiser,
    *,
    cell_costs: CellCosts,
    max_dsps: int,
    min_beat_bytes: int,
    minimum: EngineParameters | None,
) -> tuple[EngineParameters, list[list[ChannelConstants]]]:
    """Return the smallest parameters, without `depths`, and each kernel's constants for them.

    No parameter is below that of `minimum`.
    """
    kernels, tensors = [mapped.kernel for mapped in mapping.kernels], mapping.graph.tensors
    sizes: dict[str, Any] = {}

    def require(name: str, *values: int) -> int:
        sizes[name] = max(*values, getattr(minimum, name, values[0]))
        return sizes[name]

    stored = [mapping.port_tensor, *(k.output for k in kernels if k.output is not None)]
    element_width = require("element_width", *(tensors[index].bit_width for index in stored))
    constants = [compute_channel_constants(kernel, tensors, element_width) for kernel in kernels]
    multipliers = {channel.multiplier for channels in constants for channel in channels}
    needs_multiplier = any(multiplier.bit_count() > 1 for multiplier in multipliers)
    if needs_multiplier or (minimum and minimum.multiplier_width):
        require("multiplier_width", max(multipliers).bit_length())
        pre_shift = require("pre_shift", 0)
    else:
        sizes["multiplier_width"] = 0
        pre_shift = require("pre_shift", max(multipliers).bit_length() - 1)
        constants = [_scale_to_pre_shift(channels, pre_shift) for channels in constants]

    channels = [channel for channels in constants for channel in channels]
    max_sum = max(channel.max_sum for channel in channels)
    accumulator_width = require("accumulator_width", get_bit_width(max_sum), element_width + 1)
    searches = [channel for channel in channels if channel.thresholds]
    require("threshold_levels", 0, *(len(channel.thresholds).bit_length() for channel in searches))
    unreachable_values = (channel.max_sum - channel.min_sum + 1 for channel in searches)
    threshold_width = require("threshold_width", 0, *map(get_bit_width, unreachable_values))
    require(
        "total_width",
        max(element_width + 2, threshold_width + 1) + pre_shift,
        *(get_signed_bit_width(*channel.total_range) for channel in channels),
    )
    require("shift_width", get_bit_width(max(channel.shift for channel in channels)))
    require("has_rounding", any(channel.needs_rounding for channel in channels))
    require("has_maximum", any(kernel.is_maximum for kernel in kernels))
    require("has_doubling", any(kernel.digits.needs_doubling for kernel in kernels))
    port = tensors[mapping.port_tensor]
    max_passes = max(port.shape.size // port.shape.rows, *(len(m.grid) for m in mapping.kernels))
    require("column_width", get_bit_width(max_passes - 1))
    channel_counts = (tensors[a.tensor].shape.channels for k in kernels for a in k.row_accesses)
    max_channels = max([*channel_counts, *(len(k.weights) for k in kernels if k.is_depthwise)])
    require("channel_width", get_bit_width(max_channels - 1))

    dsp_count = cell_costs.count_dsps(accumulator_width + 1, sizes["multiplier_width"] + 1)
    pass_counts = [mapped.pass_count for mapped in mapping.kernels]
    engine = EngineParameters(
        **sizes,
        lane_count=mapping.kernels[0].grid.shape[1],
        delta_width=minimum.delta_width
        if minimum
        else choose_delta_width([kernel.digits for kernel in kernels], pass_counts),
        uses_dsp=minimum.uses_dsp if minimum else needs_multiplier and dsp_count <= max_dsps,
        words_per_beat=minimum.words_per_beat
        if minimum
        else max(1, min_beat_bytes // quantiser.integer_dtype.itemsize),
        input_width=8 * quantiser.integer_dtype.itemsize,
        input_low=int(quantiser.low),
        input_high=int(quantiser.high),
        input_offset=int(port.offset),
        input_bipolar=bool(quantiser.bipolar),
        depths={},
    )
    return engine, constants


def _scale_to_pre_shift(
    channels: Sequence[ChannelConstants], pre_shift: int
) -> list[ChannelConstants]:
    """Make every multiplier `2**pre_shift`, so that it is only wiring."""
    return [channel.scale(pre_shift + 1 - channel.multiplier.bit_length()) for channel in channels]
