"""Selects the engine's lane count for a frame rate."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property

from tritflow_common.errors import TritflowError
from tritflow_hw.backends.sequential.estimation import place_engine
from tritflow_hw.backends.sequential.kernel import KernelGraph
from tritflow_hw.backends.sequential.lanes import map_to_lanes
from tritflow_hw.backends.sequential.loadable import (
    DEPTH_HEADROOMS,
    add_headroom,
    describe_shortfall,
    require_distinct_command,
)
from tritflow_hw.backends.sequential.lowering import can_split_pool, lower_network
from tritflow_hw.backends.sequential.program import Program, assemble_program
from tritflow_hw.backends.sequential.sizing import size_datapath
from tritflow_hw.engine_parameters import EngineParameters
from tritflow_hw.target.board import Board
from tritflow_hw.target.resources import Resources
from tritflow_ir.network import Network

MAX_LANE_COUNT = 64
MAX_ROW_COUNT = 2**14  # Over all tensors. Allocation takes time quadratic in it.
_MAX_TABLE_DEPTH = 2**19
_MAX_CYCLES = 2**31 - 1


@dataclass(frozen=True, kw_only=True)
class EngineDesign:
    """`attributes` is the synthesis attribute of each table, and of the feature-map memory."""

    program: Program
    attributes: dict[str, str]
    resources: Resources
    single_port_rams: int

    @property
    def cycles_per_frame(self) -> int:
        return self.program.cycles_per_frame

    @property
    def latency_cycles(self) -> int:
        return self.program.latency_cycles


class EngineExplorer:
    """Builds engines for one network on one board. More lanes are faster and larger."""

    def __init__(
        self, network: Network, board: Board, *, max_dsp: int | None = None, loadable: bool = False
    ) -> None:
        self._network, self._board, self._is_loadable = network, board, loadable
        self._costs = board.device.family.cost_model
        dsps = board.device.dsps if max_dsp is None else min(max_dsp, board.device.dsps)
        self._budget = Resources(board.usable_luts, dsps, board.usable_bram18s)
        max_useful = min(2 * network.input_shape.columns - 1, MAX_LANE_COUNT)
        self._lane_counts = [1 << exponent for exponent in range(max_useful.bit_length())]
        self._find_design = cache(self._build_smallest_design)

    def find_smallest_design(self, max_cycles: int) -> EngineDesign | None:
        for lane_count in self._lane_counts:
            if self._addition_count <= max_cycles * lane_count:
                design = self._find_design(lane_count)
                if design is None or design.cycles_per_frame <= max_cycles:
                    return design
        return None

    def generate_designs(self) -> Iterator[EngineDesign]:
        """Yield the designs that fit the board, slowest first, while more lanes are faster."""
        cycles = _MAX_CYCLES
        for lane_count in self._lane_counts:
            design = self._find_design(lane_count)
            if design is None or design.cycles_per_frame >= cycles:
                return
            cycles = design.cycles_per_frame
            yield design

    def fit_to_engine(self, engine: EngineParameters) -> EngineDesign:
        """Return the design with exactly the parameters of `engine`, or raise with the reason."""
        shortfall = "it is too large for any engine"
        for graph in self._graphs:
            program = self._assemble(graph, engine.lane_count, engine)
            if not (difference := describe_shortfall(engine, program.engine)):
                return self._place(program)
            shortfall = difference
        raise TritflowError(f"the model does not fit that engine ({shortfall})")

    def describe_excess(self) -> str:
        """Return the limit or resource that the model exceeds, given that no design fits."""
        prefix = f"the model does not fit the {self._board.name} as a sequential engine"
        for graph in self._graphs[-1:]:
            *_, program = self._generate_programs(graph, lane_count=1)
            if max(program.engine.depths.values()) <= _MAX_TABLE_DEPTH:
                luts, budget = self._place(program).resources.luts, self._budget
                if luts > budget.luts:
                    return (
                        f"{prefix}: with the tables that {budget.bram18s} block RAMs cannot hold, "
                        f"it needs about {luts:,} LUTs, of {budget.luts:,} available"
                    )
        return (
            f"{prefix}, which has at most {_MAX_TABLE_DEPTH:,} non-zero weight digits or words of "
            f"feature maps, {MAX_ROW_COUNT:,} rows, and {_MAX_CYCLES:,} cycles per frame"
        )

    @cached_property
    def _graphs(self) -> list[KernelGraph]:
        """The alternative lowerings, or none if the network is far too large."""
        network = self._network
        shapes = [network.input_shape, *(node.output_shape for node in network.traces)]
        if sum(shape.rows for shape in shapes) > MAX_ROW_COUNT:
            return []
        if max(shape.columns * shape.channels for shape in shapes) > _MAX_TABLE_DEPTH:
            return []
        options = {False, any(map(can_split_pool, network.traces))}
        graphs = [lower_network(network, split_pools=option) for option in sorted(options)]
        instruction_count = sum(kernel.addition_count for kernel in graphs[0].kernels)
        return graphs if instruction_count <= _MAX_TABLE_DEPTH else []

    @cached_property
    def _addition_count(self) -> int:
        return sum(
            kernel.addition_count * kernel.shape.rows * kernel.shape.columns
            for graph in self._graphs[:1]
            for kernel in graph.kernels
        )

    def _build_smallest_design(self, lane_count: int) -> EngineDesign | None:
        designs = (self._build_fitting_design(graph, lane_count) for graph in self._graphs)
        block_weight = self._costs.weights.bram18
        return min(
            filter(None, designs),
            key=lambda design: design.resources.luts + block_weight * design.resources.bram18s,
            default=None,
        )

    def _build_fitting_design(self, graph: KernelGraph, lane_count: int) -> EngineDesign | None:
        for program in self._generate_programs(graph, lane_count):
            if max(program.engine.depths.values()) <= _MAX_TABLE_DEPTH:
                design = self._place(program)
                if design.resources.is_within(self._budget):
                    return design if design.cycles_per_frame < _MAX_CYCLES else None
        return None

    def _generate_programs(self, graph: KernelGraph, lane_count: int) -> Iterator[Program]:
        """Yield the program, or for a loadable engine one for each headroom, largest first."""
        exact = self._assemble(graph, lane_count)
        if not self._is_loadable:
            yield exact
            return
        for ratio in DEPTH_HEADROOMS:
            engine = add_headroom(exact.engine, ratio, self._costs, max_dsps=self._budget.dsps)
            yield self._assemble(graph, lane_count, engine)

    def _assemble(
        self, graph: KernelGraph, lane_count: int, minimum: EngineParameters | None = None
    ) -> Program:
        mapping = map_to_lanes(graph, lane_count)
        engine, constants = size_datapath(
            mapping,
            self._network.quantiser,
            cell_costs=self._costs.cells,
            max_dsps=self._budget.dsps,
            min_beat_bytes=self._board.min_port_bytes,
            minimum=minimum,
        )
        min_depths = minimum.depths if minimum else None
        if minimum:
            require_distinct_command(self._network, engine)
        return assemble_program(mapping, engine, constants, min_depths=min_depths)

    def _place(self, program: Program) -> EngineDesign:
        placement = place_engine(program, self._board.device, self._budget.bram18s)
        return EngineDesign(program=program, **placement._asdict())
