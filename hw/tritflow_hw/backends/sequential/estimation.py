"""Places an engine's memories, and estimates its area."""

from typing import NamedTuple

from tritflow_hw.backends.sequential.program import Program
from tritflow_hw.backends.sequential.tables import Table
from tritflow_hw.engine_parameters import EngineParameters
from tritflow_hw.integers import ceil_div
from tritflow_hw.target.cost_model import CostModel, MemoryCost, count_memory_blocks
from tritflow_hw.target.device import Device
from tritflow_hw.target.resources import Resources

MEMORY = "memory"

_CONTROL_LUTS = 12
_LUT6_CONTROL_EXCESS, _LUT6_LANE_EXCESS = 22, 7
_LOADER_LUTS = {4: 290, 6: 216}  # By the inputs of a LUT.


class Placement(NamedTuple):
    """The synthesis attribute of each table and of `MEMORY`, and the engine's total size."""

    attributes: dict[str, str]
    resources: Resources
    single_port_rams: int


def place_engine(program: Program, device: Device, max_block_rams: int) -> Placement:
    """Give block RAM to the memories for which it saves the most LUTs."""
    engine, costs = program.engine, device.family.cost_model
    attributes, is_writable = costs.cells.attributes, program.tables["task"].is_writable
    word_shape = engine.lane_count * engine.element_width, engine.depths[MEMORY]
    single_port = device.map_single_port_ram(*word_shape)
    memories = {name: _estimate_table(table, costs) for name, table in program.tables.items()}
    memories[MEMORY] = costs.estimate_ram(*word_shape)._replace(bram18s=single_port.bram18s)
    table_attributes = (
        (attributes.distributed_ram, attributes.block_ram)
        if is_writable
        else (attributes.logic_rom, attributes.block_rom)
    )
    luts = _estimate_logic_luts(program, costs)
    placed, block_rams = {}, 0
    for name in sorted(
        memories, key=lambda name: memories[name].bram18s / (memories[name].luts + 1)
    ):
        in_logic, in_blocks = (
            (attributes.distributed_ram, single_port.attribute)
            if name == MEMORY
            else table_attributes
        )
        logic_luts, block_count = memories[name]
        min_luts = costs.allocation.min_luts_saved_per_spare_bram18 * max(1, block_count)
        if logic_luts >= min_luts and block_rams + block_count <= max_block_rams:
            placed[name] = in_blocks
            block_rams += block_count
            if name != MEMORY:
                luts += _estimate_bank_luts(program.tables[name], block_count, costs)
        else:
            placed[name] = in_logic
            luts += logic_luts
    dsps = costs.cells.count_dsps(*engine.dsp_operand_widths) if engine.uses_dsp else 0
    single_port_rams = single_port.single_port_rams * (placed[MEMORY] == single_port.attribute)
    return Placement(placed, Resources(round(luts), dsps, block_rams), single_port_rams)


def _estimate_table(table: Table, costs: CostModel) -> MemoryCost:
    if not table.width:
        return MemoryCost()
    estimate = costs.estimate_ram if table.is_writable else costs.estimate_rom
    return estimate(table.width, table.depth)


def _estimate_bank_luts(table: Table, block_count: int, costs: CostModel) -> float:
    """Blocks that are wider than one bit each split a deep table by address."""
    bank_count = min(
        ceil_div(table.depth, depth)
        for width, depth in costs.block_ram_shapes
        if count_memory_blocks(table.width, table.depth, ((width, depth),)) == block_count
    )
    return costs.estimate_multiplexer_luts(bank_count, table.width)


def _estimate_logic_luts(program: Program, costs: CostModel) -> float:
    engine, tasks = program.engine, program.tables["task"]
    get_width, multiplexer_luts = engine.get_address_width, costs.estimate_multiplexer_luts
    pointer_bits = sum(map(get_width, ("instruction", "patch", "channel", MEMORY)))
    adder_bits = (
        engine.delta_width
        + tasks.count_variable_bits("row")
        + min(engine.column_width, get_width("column"))
        + engine.channel_width
        + 2 * get_width(MEMORY)
    )
    counters = 2**engine.column_width, 2**engine.channel_width, engine.depths["task"]
    luts: float = _CONTROL_LUTS + adder_bits
    luts += _LOADER_LUTS[costs.cells.lut_input_count] * tasks.is_writable
    luts += multiplexer_luts(2, pointer_bits + get_width(MEMORY))
    luts += sum(map(costs.estimate_counter_luts, counters))
    if costs.cells.lut_input_count < 6:  # An adder's LUT has no room for the multiplexer.
        luts += pointer_bits
    else:  # Yosys does not pack these LUTs as fully as the multiplexer estimates assume.
        luts += _LUT6_CONTROL_EXCESS + _LUT6_LANE_EXCESS * engine.lane_count
    if engine.words_per_beat > 1:
        luts += multiplexer_luts(engine.words_per_beat, engine.input_width)
        luts += costs.estimate_counter_luts(engine.words_per_beat) + 3
    clamp_bits = tasks.count_variable_bits("min_code") + tasks.count_variable_bits("max_code")
    luts += 0.7 * clamp_bits + multiplexer_luts(3, engine.element_width)
    return luts + _estimate_lane_luts(engine, costs) + _estimate_activation_luts(engine, costs)


def _estimate_lane_luts(engine: EngineParameters, costs: CostModel) -> float:
    code_width, sum_width = engine.element_width, engine.accumulator_width
    has_wide_luts = costs.cells.lut_input_count >= 6
    luts = costs.estimate_multiplexer_luts(2, code_width)
    luts += costs.estimate_shifter_luts(code_width, engine.lane_count - 1)
    luts += code_width if has_wide_luts and not engine.has_doubling else sum_width
    luts += engine.has_doubling * (0 if has_wide_luts else sum_width)
    luts += engine.has_maximum * costs.estimate_maximum_luts(code_width)
    return engine.lane_count * luts + costs.estimate_multiplexer_luts(engine.lane_count, sum_width)


def _estimate_activation_luts(engine: EngineParameters, costs: CostModel) -> float:
    sum_width, total_width = engine.accumulator_width, engine.total_width
    luts = costs.estimate_shifter_luts(total_width, 2**engine.shift_width - 1)
    if not engine.uses_dsp:
        rows = max(1, engine.multiplier_width)
        luts += rows * sum_width * (1.5 if engine.multiplier_width else 1)
    if engine.has_rounding:
        luts += 2 * total_width
    return luts + engine.threshold_levels * costs.estimate_comparator_luts(engine.threshold_width)
