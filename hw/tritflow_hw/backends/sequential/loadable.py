"""An engine whose program can be replaced: its spare capacity, and the packet that loads it."""

import hashlib
import math
import struct

from tritflow_common.errors import TritflowError
from tritflow_common.loader_protocol import IMAGE_PREFIX, LOADER_COMMAND, append_checksum
from tritflow_hw.backends.sequential.program import Program
from tritflow_hw.backends.sequential.tables import list_field_widths
from tritflow_hw.engine_parameters import EngineParameters
from tritflow_hw.integers import ceil_div, next_power_of_two
from tritflow_hw.target.cost_model import CostModel
from tritflow_ir.network import Network

DEPTH_HEADROOMS = (1.25, 1.1, 1.0)  # The first that fits the board is used.
_MIN_PRE_SHIFT = 4
_MIN_SHIFT_WIDTH = 5


def require_distinct_command(network: Network, engine: EngineParameters) -> None:
    """The loader's command is a truncated frame, so a whole frame must be longer."""
    beat_count = ceil_div(network.input_shape.size, engine.words_per_beat)
    if beat_count <= len(LOADER_COMMAND):
        raise TritflowError(
            f"loadable: expected a frame of more than {len(LOADER_COMMAND)} beats, got {beat_count}"
        )


def add_headroom(
    engine: EngineParameters, depth_ratio: float, costs: CostModel, *, max_dsps: int
) -> EngineParameters:
    """Return an engine with room for other weights and scales of the same network."""
    pre_shift = 0 if engine.multiplier_width else max(engine.pre_shift, _MIN_PRE_SHIFT)
    engine = engine.model_copy(
        update={
            "accumulator_width": engine.accumulator_width + 1,
            "total_width": engine.total_width + pre_shift - engine.pre_shift + 3,
            "pre_shift": pre_shift,
            "multiplier_width": engine.multiplier_width and engine.multiplier_width + 2,
            "threshold_width": engine.threshold_width and engine.threshold_width + 1,
            "shift_width": max(engine.shift_width, _MIN_SHIFT_WIDTH),
        }
    )
    depths = dict(engine.depths)
    for name in "instruction", "patch":
        depths[name] = math.ceil(depth_ratio * depths[name])
    widths = {name: sum(fields.values()) for name, fields in list_field_widths(engine).items()}
    widths["memory"] = engine.lane_count * engine.element_width
    for name, width in widths.items():
        if not name.startswith("threshold"):  # Their depths are multiples of each other.
            depths[name] = _fill_blocks(width, depths[name], costs)
    uses_dsp = engine.uses_dsp and costs.cells.count_dsps(*engine.dsp_operand_widths) <= max_dsps
    return engine.model_copy(update={"depths": depths, "uses_dsp": uses_dsp})


def _fill_blocks(width: int, depth: int, costs: CostModel) -> int:
    """Return the greatest depth that needs no more address bits or block RAMs than `depth`."""
    block_count = costs.count_block_rams(width, depth)
    capacity = max(
        block_count // ceil_div(width, block_width) * block_depth
        for block_width, block_depth in costs.block_ram_shapes
    )
    return min(capacity, next_power_of_two(depth))


def describe_shortfall(engine: EngineParameters, required: EngineParameters) -> str | None:
    """Return the first parameter of `engine` that differs from `required`, if any."""
    actual, expected = (
        {key: value for key, value in parameters if key != "depths"}
        | {f"depth of the {name} table": depth for name, depth in parameters.depths.items()}
        for parameters in (engine, required)
    )
    for key, value in expected.items():
        if actual.get(key) != value:
            return f"{key}: the model needs {value}, but the engine has {actual.get(key, 0)}"
    return None


def create_image(program: Program, network: Network) -> bytes:
    """Return the loader's packet: the engine's ID, every table, the model's ID and a CRC-32."""
    tables = b"".join(table.contents.pack_bytes().tobytes() for table in program.tables.values())
    host_side = network.quantiser, network.output_scale, network.output_offset, network.classes
    model_id = hashlib.sha256(tables + ascii(host_side).encode()).digest()[:4]
    body = IMAGE_PREFIX + struct.pack("<I", program.engine.engine_id) + tables + model_id
    return append_checksum(body)
