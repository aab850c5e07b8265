"""Design-space exploration: the smallest design for a frame rate, or the fastest for a board."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache, lru_cache, partial

from tritflow_common.allocator import retain_freed_memory
from tritflow_common.errors import TritflowError
from tritflow_common.progress import Progress
from tritflow_hw.backends.dataflow.design import Design
from tritflow_hw.backends.dataflow.elaboration import elaborate_design
from tritflow_hw.backends.dataflow.estimation import (
    count_useful_dsps,
    estimate_candidate_luts,
    estimate_candidate_slices,
    estimate_flip_flops,
    has_idle_multipliers,
    size_output_port,
)
from tritflow_hw.backends.dataflow.lowering import lower_graph
from tritflow_hw.backends.dataflow.ports import count_output_planes
from tritflow_hw.backends.dataflow.search import (
    CostFunction,
    DesignCandidate,
    find_cheapest_candidate,
)
from tritflow_hw.integers import ceil_div, get_bit_width
from tritflow_hw.target.board import Board
from tritflow_hw.target.resources import Resources
from tritflow_ir.network import Network

MAX_WEIGHTS = 2**23
_MAX_CYCLES = 2**30  # Intervals are 32-bit RTL parameters.

# Bounds on the relative error of a candidate's estimates, before elaboration.
_TYPICAL_ESTIMATE_ERROR = 0.05
_MAX_ESTIMATE_ERROR = 0.2
_FLIP_FLOP_ESTIMATE_ERROR = 0.15

# Relative to the smallest candidate so far, the LUTs up to which a faster one is elaborated, and
# up to which still faster ones are searched.
_ELABORATION_MARGIN = 1.08
_SEARCH_MARGIN = 1.15
_PEAK_MARGIN = 1.6  # The search continues past one period this large, which may be a local peak.
_DEFAULT_AREA_MARGIN = 1.1  # Relative to the slowest design, if none fits half of the board.
_MAX_SLOWEST_AREA_RATIO = 2  # The slowest design's LUTs over the smallest one's.
PARETO_AREA_RATIO = 0.97  # The maximum ratio of a point's LUTs to those of the previous point.


class DesignSpaceExplorer:
    """Selects designs for one network on one board. Area is compared in LUTs."""

    def __init__(self, network: Network, board: Board, *, max_dsp: int | None = None) -> None:
        retain_freed_memory()
        self._board, self._ops = board, lower_graph(network)
        weight_count = sum(op.weights.size for op in self._ops if not op.is_channelwise)
        if weight_count > MAX_WEIGHTS:
            raise TritflowError(
                f"model: expected at most {MAX_WEIGHTS:,} weights, got {weight_count:,}"
            )
        device = board.device
        self._costs = device.family.cost_model
        dsps = device.dsps if max_dsp is None else min(max_dsp, device.dsps)
        self._full_budget = Resources(board.usable_luts, dsps, board.usable_bram18s)
        # No rate shrinks the output FIFO below two frames, so only the other block RAM is halved.
        logit_width = self._ops[-1].output_encoding.bit_width
        fifo_bram18s = self._costs.estimate_ram(logit_width, 2 * network.output_count).bram18s
        half_device = device.luts // 2, device.dsps // 2, (device.bram18s + fifo_bram18s) // 2
        self._half_budget = Resources(*map(min, half_device, self._full_budget, strict=True))

        self._pixel_count = network.input_shape.rows * network.input_shape.columns
        frame_bytes = network.input_shape.size * network.quantiser.integer_dtype.itemsize
        self._port_cycles = ceil_div(frame_bytes, board.port_bytes)
        self._plane_count = count_output_planes(network)
        self._min_cycles = max(self._port_cycles, network.output_count)
        # Below one product per cycle in the largest layer, a lower rate saves no area.
        max_work = max(max(op.product_count, op.trace.input_shape.size) for op in self._ops)
        self._max_useful_cycles = min(2 * max_work, _MAX_CYCLES)

        self._run_search = lru_cache(maxsize=16)(
            partial(
                find_cheapest_candidate,
                network,
                self._ops,
                port_bytes=(board.min_port_bytes, board.port_bytes),
            )
        )
        self._find_fitting_design = lru_cache(maxsize=4)(self._elaborate_if_fitting)
        # One bisection can run more searches than their cache holds.
        self._estimate_min_cycles = cache(self._bisect_min_cycles)
        self._require_weights_to_fit()

    def find_smallest_design(self, max_cycles: int) -> Design:
        """Return the smallest design within `max_cycles` per frame, or raise with the nearest."""
        cycles = min(max_cycles, self._max_useful_cycles)
        if designs := self._find_competing_designs(cycles, self._full_budget):
            return _select_smallest_design(designs)
        fastest = self.find_fastest_design()
        if fastest.cycles_per_frame <= max_cycles:
            return fastest
        board_name = self._board.name
        if max_cycles < self._port_cycles:
            reason = f"the {board_name}'s memory port needs {self._port_cycles} cycles per frame"
        elif self._find_candidate(max_cycles, self._full_budget.dsps):
            reason = f"the design would not fit the {board_name}"
        else:
            reason = "the model's rows and logits need more beats than that"
        raise TritflowError(
            f"cannot meet {max_cycles} cycles per frame: {reason}; "
            f"the nearest that can be met is {fastest.cycles_per_frame}"
        )

    def find_fastest_design(self) -> Design:
        return self._find_fastest_within(self._min_cycles, self._full_budget)

    def find_default_design(self) -> Design:
        """Return one input pixel per cycle, or the nearest rate that fits half of the board.

        If no rate fits half, return the fastest design whose area is close to the minimum.
        """
        min_cycles = max(self._pixel_count, self._min_cycles)
        if any(
            self._is_estimated_to_fit(cycles, self._half_budget, _MAX_ESTIMATE_ERROR)
            for cycles in (min_cycles, self._max_useful_cycles)
        ):
            with suppress(TritflowError):
                return self._find_fastest_within(min_cycles, self._half_budget)
        # Area is nearly constant at low rates, so the very smallest design is needlessly slow.
        budget = self._full_budget
        max_luts = _DEFAULT_AREA_MARGIN * self._estimate_luts(self._max_useful_cycles, budget)
        for cycles in self._list_standard_periods(min_cycles, self._max_useful_cycles):
            is_small = self._estimate_luts(cycles, budget) <= max_luts
            if is_small and self._find_fitting_design(cycles, budget):
                return self.find_smallest_design(cycles)
        return self.find_smallest_design(_MAX_CYCLES)

    def compute_pareto_front(self) -> list[Design]:
        """Return the fastest design, and then each slower one that is clearly smaller."""
        front = [self.find_fastest_design()]
        min_cycles = front[0].cycles_per_frame + 1
        periods = self._list_standard_periods(min_cycles, self._max_useful_cycles)
        with Progress("Exploring dataflow designs", len(periods), "rates") as progress:
            for cycles in progress.track(periods):
                slower = self._find_fitting_design(cycles, self._full_budget)
                if slower and slower.resources.luts < PARETO_AREA_RATIO * front[-1].resources.luts:
                    front.append(slower)
        return front

    def _require_weights_to_fit(self) -> None:
        """Reject a model whose weights are far too large after one search, not one per rate."""
        budget = self._full_budget
        bit_count = sum(
            op.weights.size * get_bit_width(int(op.weights.max()) - int(op.weights.min()))
            for op in self._ops
        )
        if self._costs.estimate_rom(1, bit_count).bram18s <= budget.bram18s:
            return
        luts = self._estimate_luts(self._max_useful_cycles, budget)
        if _MAX_SLOWEST_AREA_RATIO * budget.luts < luts < math.inf:
            raise TritflowError(
                f"the model does not fit the {self._board.name} at any rate: its {bit_count:,} "
                f"bits of weights fill the block RAM, and it needs about {luts:,.0f} LUTs, "
                f"of {budget.luts:,} available"
            )

    def _list_standard_periods(self, min_cycles: int, max_cycles: int) -> list[int]:
        """Return the pixel count times each power of two, ascending. Layers fold evenly there."""
        periods = {math.ceil(self._pixel_count * 2.0**exponent) for exponent in range(-8, 31)}
        return sorted(cycles for cycles in periods if min_cycles <= cycles <= max_cycles)

    def _find_competing_designs(self, max_cycles: int, budget: Resources) -> list[Design]:
        """Return the design at `max_cycles`, and those at shorter periods that may be smaller.

        Area does not fall monotonically with the period: folding adds multiplexers and ROMs.
        """
        designs, min_luts = [], math.inf
        margin = _PEAK_MARGIN
        for cycles in self._generate_competing_periods(max_cycles, budget):
            if (luts := self._estimate_luts(cycles, budget)) == math.inf:
                continue
            if luts > margin * min_luts:
                break
            margin = _SEARCH_MARGIN if luts > _SEARCH_MARGIN * min_luts else _PEAK_MARGIN
            if luts <= _ELABORATION_MARGIN * min_luts:
                designs.append(self._find_fitting_design(cycles, budget))
            min_luts = min(min_luts, luts)
        return [design for design in designs if design]

    def _generate_competing_periods(self, max_cycles: int, budget: Resources) -> Iterator[int]:
        """Yield `max_cycles`, the shorter standard periods, and then the shortest that fits."""
        yield max_cycles
        standard_periods = self._list_standard_periods(self._min_cycles, max_cycles - 1)
        yield from reversed(standard_periods)
        cycles = self._estimate_min_cycles(self._min_cycles, budget)
        if cycles < max_cycles and cycles not in standard_periods:
            yield cycles

    def _get_max_cycles(self, min_cycles: int) -> int:
        return min(8 * max(min_cycles, self._max_useful_cycles), _MAX_CYCLES)

    def _bisect_min_cycles(self, min_cycles: int, budget: Resources) -> int:
        is_fitting = partial(
            self._is_estimated_to_fit, budget=budget, error=_TYPICAL_ESTIMATE_ERROR
        )
        return _find_approximate_minimum(is_fitting, min_cycles, self._get_max_cycles(min_cycles))

    def _find_fastest_within(self, min_cycles: int, budget: Resources) -> Design:
        """Bisect on estimates, then lengthen the period until the elaborated design fits."""
        max_cycles = self._get_max_cycles(min_cycles)
        cycles, growth = self._estimate_min_cycles(min_cycles, budget), 1.04
        while not self._find_fitting_design(cycles, budget):
            if cycles >= max_cycles:
                raise TritflowError(f"the model does not fit the {self._board.name} at any rate")
            cycles, growth = min(max_cycles, math.ceil(cycles * growth)), growth**1.5
        return _select_smallest_design(self._find_competing_designs(cycles, budget))

    def _estimate_luts(self, cycles: int, budget: Resources) -> float:
        """Return infinity if no candidate sustains `cycles` per frame."""
        candidate = self._find_candidate(cycles, budget.dsps)
        return estimate_candidate_luts(candidate, budget, self._costs) if candidate else math.inf

    def _is_estimated_to_fit(self, cycles: int, budget: Resources, error: float) -> bool:
        if (candidate := self._find_candidate(cycles, budget.dsps)) is None:
            return False
        output_port, _ = size_output_port(candidate, self._costs, plane_count=self._plane_count)
        luts = estimate_candidate_luts(candidate, budget, self._costs, output_port)
        slices = estimate_candidate_slices(candidate, luts, budget.dsps, self._costs)
        flip_flops = estimate_flip_flops(candidate, self._costs)
        return (
            luts <= (1 + error) * budget.luts
            and slices <= (1 + error) * self._board.usable_slices
            and (1 + _FLIP_FLOP_ESTIMATE_ERROR) * flip_flops <= self._board.usable_flip_flops
        )

    def _elaborate_if_fitting(self, cycles: int, budget: Resources) -> Design | None:
        candidate = self._find_candidate(cycles, budget.dsps)
        if candidate is None or not self._is_estimated_to_fit(cycles, budget, _MAX_ESTIMATE_ERROR):
            return None
        design = elaborate_design(candidate, budget, self._costs, plane_count=self._plane_count)
        fits_slices = design.slice_usage.slices <= self._board.usable_slices
        return design if fits_slices and design.resources.is_within(budget) else None

    def _find_candidate(self, cycles: int, max_dsps: int) -> DesignCandidate | None:
        costs = self._costs
        candidate = self._run_search(cycles, CostFunction(costs, costs.weights))
        if candidate is None or count_useful_dsps(candidate, costs) <= max_dsps:
            return candidate
        if not has_idle_multipliers(candidate, costs):
            return candidate
        # With too few DSPs, folding the requantisers further may be worth its multiplexers.
        alternative = self._run_search(
            cycles, CostFunction(costs, costs.weights._replace(dsp=None))
        )
        budget = self._full_budget._replace(dsps=max_dsps)
        estimate_luts = partial(estimate_candidate_luts, budget=budget, costs=costs)
        return min(candidate, alternative or candidate, key=estimate_luts)


def _select_smallest_design(designs: Sequence[Design]) -> Design:
    return min(designs, key=lambda design: (design.resources.luts, design.cycles_per_frame))


def _find_approximate_minimum(predicate: Callable[[int], bool], start: int, stop: int) -> int:
    """Return the least value from `start` that satisfies `predicate`, within 4%, or else `stop`."""
    low, high = start - 1, start
    while high < stop and not predicate(high):
        low, high = high, min(2 * high, stop)
    while high - low > max(1, high // 25):
        middle = (low + high) // 2
        low, high = (low, middle) if predicate(middle) else (middle, high)
    return high
