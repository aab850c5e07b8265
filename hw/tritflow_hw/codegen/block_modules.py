"""The library module and the parameters of each dataflow block. Every RTL name is explicit here."""

from collections.abc import Sequence
from typing import NamedTuple, assert_never

from tritflow_hw.backends.dataflow.blocks import (
    Accumulator,
    Fifo,
    HoldRegister,
    InputPort,
    Join,
    JoinQueue,
    OutputPort,
    Repeater,
    Serializer,
    SlidingWindow,
)
from tritflow_hw.backends.dataflow.pixel_multiplication import PixelMultiplier
from tritflow_hw.backends.dataflow.upsampling import Upsampler
from tritflow_hw.integers import get_bit_width
from tritflow_hw.netlist.cells import Constant, Parameters

type StreamBlock = (
    Accumulator
    | Fifo
    | HoldRegister
    | Repeater
    | Serializer
    | SlidingWindow
    | PixelMultiplier
    | Upsampler
)


class BlockModule(NamedTuple):
    """`name` is without the module prefix. With an `element_width` of 0 there are no data ports,
    and `output_width` is that of the `index` port.
    """

    name: str
    parameters: Parameters
    element_width: int
    output_width: int


def get_block_module(block: StreamBlock) -> BlockModule:
    parameters: Parameters
    match block:
        case HoldRegister():
            width = block.element_count * block.bit_width
            return BlockModule("hold_register", {"WIDTH": width}, block.bit_width, width)
        case Fifo():
            width = block.element_count * block.bit_width
            parameters = {
                "WIDTH": width,
                "DEPTH": block.depth,
                "INTERVAL": block.interval,
                "LINE_LENGTH": block.line_length,
                "LAST_INTERVAL": block.last_interval,
                "BLOCK_RAM": block.block_ram,
            }
            return BlockModule("fifo", parameters, block.bit_width, width)
        case Repeater():
            parameters = {"COUNT": block.repeat_count, "INTERVAL": block.interval}
            return BlockModule("repeater", parameters, 0, get_bit_width(block.repeat_count - 1))
        case Serializer():
            width = block.element_count * block.bit_width
            parameters = {
                "WIDTH": width,
                "COUNT": block.slot_count,
                "INTERVAL": block.interval,
                "LINE_LENGTH": block.line_length,
                "LAST_COUNT": block.last_slot_count,
            }
            return BlockModule("serializer", parameters, block.bit_width, width)
        case SlidingWindow():
            output_width = block.tap_count * block.element_count * block.bit_width
            parameters = _get_sliding_window_parameters(block)
            return BlockModule("sliding_window", parameters, block.bit_width, output_width)
        case Accumulator():
            parameters = {
                "LANE_COUNT": block.lane_count,
                "INPUT_WIDTH": block.bit_width,
                "SUM_WIDTH": block.sum_width,
                "CONTEXT_COUNT": block.context_count,
                "ROUND_COUNT": block.round_count,
                "SHIFT": block.shift,
                "INITIAL_VALUE": block.initial_value,
                "MAXIMUM": block.is_maximum,
                "BLOCK_RAM": block.block_ram,
            }
            output_width = block.lane_count * block.sum_width
            return BlockModule("accumulator", parameters, block.bit_width, output_width)
        case Upsampler():
            width = block.element_count * block.bit_width
            parameters = {
                "WIDTH": width,
                "GROUP_COUNT": block.group_count,
                "GROUP_LENGTH": block.group_length,
                "RUN_LENGTH": block.run_length,
                "REPEAT_COUNT": block.repeat_count,
                "PASS_COUNT": block.pass_count,
                "ROW_COUNT": block.row_count,
                "INTERVAL": block.interval,
                "BLOCK_RAM": block.block_ram,
            }
            return BlockModule("upsampler", parameters, block.bit_width, width)
        case PixelMultiplier():
            output_width = block.pixel_count * block.lane_count * block.product_width
            parameters = _get_pixel_multiplier_parameters(block)
            return BlockModule("pixel_multiplier", parameters, block.bit_width, output_width)
        case _:
            assert_never(block)


def _pack_values(values: Sequence[int], bit_width: int) -> Constant:
    packed = sum(value << index * bit_width for index, value in enumerate(values))
    return Constant(packed, len(values) * bit_width)


def _get_pixel_multiplier_parameters(block: PixelMultiplier) -> Parameters:
    return {
        "PIXEL_COUNT": block.pixel_count,
        "LANE_COUNT": block.lane_count,
        "INPUT_WIDTH": block.bit_width,
        "FACTOR_WIDTH": block.factor_width,
        "OUTPUT_WIDTH": block.product_width,
        "INPUT_OFFSET": block.input_offset,
        "OUTPUT_OFFSET": block.output_offset,
        "ROW_COUNT": block.rows.position_count,
        "COLUMN_COUNT": block.columns.position_count,
        "FOLD_COUNT": block.fold_count,
        "ROW_SEGMENT_COUNT": len(block.rows.ends),
        "COLUMN_SEGMENT_COUNT": len(block.columns.ends),
        "ROW_SEGMENT_ENDS": _pack_values(block.rows.ends, 32),
        "COLUMN_SEGMENT_ENDS": _pack_values(block.columns.ends, 32),
        "FACTORS": _pack_values(block.factors, block.factor_width),
    }


def _get_sliding_window_parameters(block: SlidingWindow) -> Parameters:
    all_ones = 2**block.bit_width - 1
    return {
        "WIDTH": block.element_count * block.bit_width,
        "BEATS_PER_ITEM": block.beats_per_item,
        "LINE_LENGTH": block.line_length,
        "TAP_COUNT": block.tap_count,
        "FIRST_POSITION": block.first_position,
        "STRIDE": block.stride,
        "OUTPUT_COUNT": block.output_count,
        "PAD_VALUE": _pack_values([int(block.pad_code)] * block.element_count, block.bit_width),
        "LAST_PAD_MASK": _pack_values(
            [all_ones * is_padding for is_padding in block.last_pad_mask], block.bit_width
        ),
        "INTERVAL": block.interval,
        "GROUP_SIZE": block.group_size,
        "GROUP_INTERVAL": block.group_interval,
        "PART_COUNT": block.part_count,
        "REGISTERED": block.is_registered,
        "BLOCK_RAM": block.block_ram,
    }


def get_queue_parameters(block: JoinQueue) -> Parameters:
    return {"WIDTH": block.word_width, "DEPTH": block.depth, "BLOCK_RAM": block.block_ram}


def get_join_parameters(block: Join) -> Parameters:
    row_count, column_count, fold_count = block.grid_shape
    frame_interval, row_interval, pixel_interval, fold_interval = block.intervals
    parameters: Parameters = {
        "OPERAND_COUNT": block.operand_count,
        "ROW_COUNT": row_count,
        "COLUMN_COUNT": column_count,
        "FOLD_COUNT": fold_count,
        "FOLD_INTERVAL": fold_interval,
        "PIXEL_INTERVAL": pixel_interval,
        "ROW_INTERVAL": row_interval,
        "FRAME_INTERVAL": frame_interval,
        "START_DELAY": block.start_delay,
    }
    if not block.fold_ends:
        return parameters
    return {
        **parameters,
        "SEQUENTIAL": True,
        "LAST_FOLDS": _pack_values([end - 1 for end in block.fold_ends], 32),
    }


def get_input_port_parameters(block: InputPort) -> Parameters:
    return {
        "BYTES_PER_BEAT": block.bytes_per_beat,
        "WORD_WIDTH": 8 * block.bytes_per_value,
        "ELEMENT_COUNT": block.element_count,
        "LINE_LENGTH": block.line_length,
        "LINE_COUNT": block.line_count,
        "ELEMENT_WIDTH": block.bit_width,
        "OFFSET": block.offset,
        "MIN_VALUE": block.min_value,
        "MAX_VALUE": block.max_value,
        "BIPOLAR": block.is_bipolar,
        "INTERVAL": block.interval,
        "LAST_INTERVAL": block.last_interval,
        "MAX_FRAMES": block.max_frames,
    }


def get_output_port_parameters(block: OutputPort) -> Parameters:
    return {
        "WIDTH": block.bit_width,
        "OFFSET": block.offset,
        "LOGIT_COUNT": block.logit_count,
        "MAX_FRAMES": block.max_frames,
        "PLANE_COUNT": block.plane_count,
        "DEPTH": block.depth,
        "BLOCK_RAM": block.block_ram,
    }
