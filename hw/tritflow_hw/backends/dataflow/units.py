"""The two arithmetic blocks and their area estimates, before their netlists are built."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from tritflow_hw.arithmetic.activation import uses_thresholds
from tritflow_hw.arithmetic.counter_tree import estimate_counter_tree_luts
from tritflow_hw.arithmetic.product_pairs import (
    MAX_UNENCODED_PHASES,
    MIN_OPERAND_WIDTH,
    estimate_paired_luts,
)
from tritflow_hw.arithmetic.requantizer_constants import RequantizerConstants
from tritflow_hw.arithmetic.weight_statistics import ConstantWeights, MultiplexedWeights
from tritflow_hw.backends.dataflow.blocks import Block
from tritflow_hw.backends.dataflow.folding import (
    Folding,
    FoldingStatistics,
    compute_folding_statistics,
)
from tritflow_hw.backends.dataflow.lowering import LoweredOp
from tritflow_hw.integers import ceil_div, get_bit_width
from tritflow_hw.target.cost_model import CarryChains, CostModel, MemoryCost

# Properties of the generated arithmetic, which hold on any device.
_CSE_GAIN_PER_DOUBLING = 0.17  # Fitted to the adders left as the lanes on one element double.
_REGISTERED_FLIP_FLOPS_PER_LUT = 1.6
_MEAN_ADDER_GROWTH_BITS = 2
_MIN_DEEP_THRESHOLD_BIT = 2
_MEAN_SCALE_BITS = 12  # A channel's multiplier and shift, beside its offset.


class DspRequest(NamedTuple):
    """Any number of DSP blocks up to `max_count`, each of which saves `saved_luts`."""

    saved_luts: float
    max_count: int


@dataclass(frozen=True)
class MatrixVectorUnit(Block):
    """The products of a `folding` on `bit_width`-bit elements, for `busy_cycles` per frame."""

    folding: Folding
    bit_width: int
    busy_cycles: int

    @property
    def statistics(self) -> FoldingStatistics:
        return compute_folding_statistics(self.folding)

    @property
    def is_adder_graph(self) -> bool:
        return self.statistics.phase_count == 1 and not self.folding.op.is_max_pool

    @property
    def sum_width(self) -> int:
        tap_count, weights = self.statistics.max_active_taps_per_lane, self.statistics.weights
        if weights:
            return self.bit_width + get_bit_width(round(tap_count * weights.gain))
        return self.bit_width + get_bit_width(tap_count) - 1

    @property
    def _lane_count(self) -> int:
        """The lanes of all pixels."""
        return self.folding.pixel_count * self.folding.lane_count

    @property
    def _mean_tap_count(self) -> float:
        return self.statistics.active_tap_count / self._lane_count

    @property
    def estimated_latency_cycles(self) -> int:
        return 1 + self.statistics.taps_per_lane.bit_length() // 2

    def estimate_luts(self, costs: CostModel) -> float:
        statistics = self.statistics
        if self.folding.op.is_max_pool:
            return statistics.adder_count * costs.estimate_maximum_luts(self.bit_width)
        if isinstance(weights := statistics.weights, ConstantWeights):
            return self._lane_count * weights.estimate_luts(
                self.bit_width,
                tap_count=self._mean_tap_count,
                lanes_per_element=statistics.lanes_per_element,
            )
        if weights:
            lane_luts = weights.estimate_luts(
                self.bit_width, costs.cells, tap_count=self._mean_tap_count
            )
            return self._lane_count * lane_luts + costs.estimate_counter_luts(
                statistics.phase_count
            )
        if statistics.phase_count > 1:
            counter_luts = costs.estimate_counter_luts(statistics.phase_count)
            return self._estimate_ternary_product_luts(costs) + counter_luts
        cse_gain = 1 + _CSE_GAIN_PER_DOUBLING * math.log2(statistics.lanes_per_element)
        adder_luts = costs.estimate_adder_luts(self.bit_width, has_constant_weights=True)
        return statistics.adder_count / cse_gain * adder_luts

    def _estimate_ternary_product_luts(self, costs: CostModel) -> float:
        statistics = self.statistics
        if not costs.cells.has_ternary_adders:
            adder_luts = costs.estimate_adder_luts(self.bit_width, has_constant_weights=False)
            return statistics.adder_count * adder_luts
        masked_fraction = statistics.masked_tap_count / statistics.active_tap_count
        if self._has_product_pairs(costs):
            return self._lane_count * estimate_paired_luts(
                self.bit_width, self._mean_tap_count, statistics.phase_count, masked_fraction
            )
        return self._lane_count * estimate_counter_tree_luts(
            max(1, statistics.max_value), self._mean_tap_count, masked_fraction
        )

    def _has_product_pairs(self, costs: CostModel) -> bool:
        is_wide = get_bit_width(self.statistics.max_value) >= MIN_OPERAND_WIDTH
        return is_wide and costs.cells.has_ternary_adders and not self.statistics.weights

    def list_dsp_requests(self, costs: CostModel) -> list[DspRequest]:
        """Return the blocks that are worth using: for pairs of lanes, and for single lanes."""
        weights, tap_count = self.statistics.weights, self._mean_tap_count
        if not isinstance(weights, MultiplexedWeights):
            return []
        lane_luts = weights.estimate_luts(self.bit_width, costs.cells, tap_count=tap_count)
        requests, lane_count = [], self._lane_count
        for lanes_per_dsp in (2, 1) if self.statistics.lanes_per_element > 1 else (1,):
            adder_luts = weights.estimate_luts_beside_dsps(
                self.bit_width, costs.cells, tap_count=tap_count, is_packed=lanes_per_dsp == 2
            )
            saved_luts = lanes_per_dsp * (lane_luts - adder_luts) / tap_count
            if saved_luts >= costs.allocation.min_luts_saved_per_product_dsp:
                chain_count, lane_count = divmod(lane_count, lanes_per_dsp)
                requests.append(DspRequest(saved_luts, round(chain_count * tap_count)))
        return requests

    def estimate_weighted_luts(self, costs: CostModel, dsp_weight: float | None) -> float:
        luts = self.estimate_luts(costs)
        if dsp_weight:
            for saved_luts, dsp_count in self.list_dsp_requests(costs):
                luts -= max(0, saved_luts - dsp_weight) * dsp_count
        return luts

    def estimate_flip_flops(self, costs: CostModel) -> float:
        # Taps with weights from a ROM have a register, and so does every three-input adder.
        is_fully_registered = self.statistics.phase_count > 1 or costs.cells.has_ternary_adders
        return self.estimate_luts(costs) * (
            _REGISTERED_FLIP_FLOPS_PER_LUT if is_fully_registered else 1
        )

    def estimate_memory(self, costs: CostModel) -> MemoryCost:
        statistics = self.statistics
        if statistics.phase_count == 1:
            return MemoryCost()
        if statistics.phase_count <= MAX_UNENCODED_PHASES and self._has_product_pairs(costs):
            return MemoryCost()
        rom_width = statistics.active_tap_count + statistics.masked_tap_count
        if isinstance(statistics.weights, MultiplexedWeights):
            rom_width = math.ceil(statistics.weights.code_width * statistics.active_tap_count)
        return costs.estimate_netlist_rom(rom_width, statistics.phase_count)

    def estimate_comparator_chains(self, costs: CostModel) -> list[CarryChains]:
        if not self.folding.op.is_max_pool:
            return []
        return [costs.estimate_comparator_chains(self.statistics.adder_count, self.bit_width)]

    def estimate_carry_chains(self, costs: CostModel) -> list[CarryChains]:
        if self.folding.op.is_max_pool:
            return self.estimate_comparator_chains(costs)
        return [self.estimate_adder_chains(self.estimate_luts(costs), costs)]

    def estimate_adder_chains(self, luts: float, costs: CostModel) -> CarryChains:
        """Return the adders that take `luts` in total."""
        adder_luts = costs.estimate_adder_luts(self.bit_width, has_constant_weights=False)
        return CarryChains(luts / adder_luts, self.bit_width + _MEAN_ADDER_GROWTH_BITS, adder_luts)

    def describe_datapath(self) -> str:
        folding = self.folding
        if folding.op.is_max_pool:
            datapath = "comparator trees"
        elif isinstance(self.statistics.weights, MultiplexedWeights):
            datapath = "multipliers, weights in ROM"
        else:
            datapath = "adder graph" if self.is_adder_graph else "adder trees, weights in ROM"
        if folding.digit_width:
            input_width = folding.op.input_encoding.bit_width
            datapath += f", {folding.digit_width} of {input_width} bits per cycle"
        return f"{datapath}; {folding.pixel_count} x {folding.lane_count} sums in parallel"


@dataclass(frozen=True, kw_only=True)
class ActivationUnit(Block):
    """Requantisers or thresholds. With `can_use_pre_adder`, a DSP also does the last addition."""

    op: LoweredOp
    pixel_count: int
    lane_count: int
    bit_width: int
    can_use_pre_adder: bool
    holds_output: bool

    estimated_latency_cycles = 5

    @property
    def requantizers(self) -> list[RequantizerConstants]:
        """One entry for each lane of a pixel, or none if the unit uses thresholds."""
        if uses_thresholds(self.op.trace):
            return []
        return self.op.get_requantizer_constants(self.lane_count)

    @property
    def fold_count(self) -> int:
        return ceil_div(self.op.trace.output_shape.channels, self.lane_count)

    def estimate_luts(self, costs: CostModel) -> float:
        return self.estimate_weighted_luts(costs, dsp_weight=None)

    def estimate_weighted_luts(self, costs: CostModel, dsp_weight: float | None) -> float:
        signed_width, output_width = self.bit_width + 1, self.op.output_encoding.bit_width
        if not (requantizers := self.requantizers):
            small_width = output_width - len(self._estimate_deep_tables(costs))
            rom_luts = costs.estimate_netlist_rom(
                signed_width, self.fold_count * 2**small_width
            ).luts
            comparator_luts = output_width * costs.estimate_comparator_luts(signed_width)
            return self.pixel_count * self.lane_count * (comparator_luts + rom_luts)
        pixel_luts = sum(self._estimate_lane_luts(lane, costs, dsp_weight) for lane in requantizers)
        rom_luts = 0
        if self.fold_count > 1 and (
            self.op.has_signed_weights or requantizers[0].count_dsps(costs.cells)
        ):
            rom_width = self.lane_count * (signed_width + _MEAN_SCALE_BITS)
            rom_luts = costs.estimate_netlist_rom(rom_width, self.fold_count).luts
        counter_luts = costs.estimate_counter_luts(self.fold_count)
        return self.pixel_count * pixel_luts + rom_luts + counter_luts

    def estimate_memory(self, costs: CostModel) -> MemoryCost:
        lane_count, tables = self.pixel_count * self.lane_count, self._estimate_deep_tables(costs)
        luts, bram18s = sum(table.luts for table in tables), sum(table.bram18s for table in tables)
        return MemoryCost(lane_count * luts, lane_count * bram18s)

    def _estimate_deep_tables(self, costs: CostModel) -> list[MemoryCost]:
        """Return a lane's threshold tables that are worth block RAM. Each output bit has one."""
        if not uses_thresholds(self.op.trace):
            return []
        tables = (
            costs.estimate_netlist_rom(self.bit_width + 1, self.fold_count << bit)
            for bit in range(_MIN_DEEP_THRESHOLD_BIT, self.op.output_encoding.bit_width)
        )
        min_luts = costs.allocation.min_luts_saved_per_bram18
        return [table for table in tables if table.luts >= min_luts * table.bram18s]

    def estimate_flip_flops(self, costs: CostModel) -> float:
        register_count = self.pixel_count * self.lane_count * (1 + self.op.has_signed_weights)
        return register_count * self.op.output_encoding.bit_width

    def estimate_comparator_chains(self, costs: CostModel) -> list[CarryChains]:
        if self.requantizers:
            return []
        comparator_count = self.pixel_count * self.lane_count * self.op.output_encoding.bit_width
        return [costs.estimate_comparator_chains(comparator_count, self.bit_width + 1)]

    def estimate_carry_chains(self, costs: CostModel) -> list[CarryChains]:
        return self.estimate_comparator_chains(costs)

    def estimate_luts_saved_by_dsps(self, lane: RequantizerConstants, costs: CostModel) -> float:
        """Return 0 if the saving is below the family's threshold."""
        pre_adder_luts = self.bit_width if self.can_use_pre_adder else 0
        saved_luts = self._estimate_shift_add_luts(lane, costs) + pre_adder_luts
        threshold = costs.allocation.min_luts_saved_per_dsp * lane.count_dsps(costs.cells)
        return saved_luts if 0 < threshold <= saved_luts else 0

    def _estimate_shift_add_luts(self, lane: RequantizerConstants, costs: CostModel) -> float:
        term_count, width = lane.partial_product_count, lane.sum_width
        if self.fold_count > 1 and len(set(lane.multiplier)) > 1:
            return term_count * costs.estimate_shift_add_luts(width, has_variable_shift=True)
        # An offset costs an inverter for each set bit, and only subtractions set many.
        offset_luts = width / 2 if self.op.has_signed_weights or term_count > 1 else 1
        term_luts = costs.estimate_shift_add_luts(width, has_variable_shift=False)
        return max(0, term_count - 1) * term_luts + offset_luts

    def _estimate_lane_luts(
        self, lane: RequantizerConstants, costs: CostModel, dsp_weight: float | None
    ) -> float:
        luts = costs.control_luts.requantizer_clamp + self._estimate_shift_add_luts(lane, costs)
        if dsp_weight and (saved_luts := self.estimate_luts_saved_by_dsps(lane, costs)):
            return luts - saved_luts + dsp_weight * lane.count_dsps(costs.cells)
        return luts
