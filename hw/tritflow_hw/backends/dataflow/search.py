"""A beam search, layer by layer, for the cheapest graph of blocks that sustains a frame rate."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache, partial
from typing import NamedTuple

from tritflow_hw.backends.dataflow.blocks import Block
from tritflow_hw.backends.dataflow.candidates import (
    generate_accumulator_streams,
    generate_activation_streams,
    generate_input_streams,
    generate_operand_streams,
)
from tritflow_hw.backends.dataflow.joins import generate_joined_streams
from tritflow_hw.backends.dataflow.lowering import LoweredOp
from tritflow_hw.backends.dataflow.ports import PORT_LATENCY_CYCLES
from tritflow_hw.backends.dataflow.schedule import Schedule
from tritflow_hw.backends.dataflow.units import ActivationUnit, MatrixVectorUnit
from tritflow_hw.target.cost_model import CostModel, CostWeights
from tritflow_ir.network import Network

# The fractions of the frame period in which a pausing input is active, in the order tried.
_INPUT_DUTY_CYCLES = (7 / 8, 2 / 3, 1 / 2, 1 / 3, 1 / 6, 1 / 16, 1 / 64)
_LATENCY_BUDGET_DIVISORS = (1, 16, 48)
_ACCUMULATOR_BEAM_WIDTH = 8
_OUTPUT_BEAM_WIDTH = 4
_MAX_FULL_BEAM_LAYERS = 40  # A deeper graph is searched with beams of half the width.
_MAX_LATENCY_PENALTY = 0.06  # The fraction of the cost that meeting the latency target is worth.


class DesignCandidate(NamedTuple):
    """The stream after the input port and after each layer, and their total weighted cost.

    Each stream's `beat_cycles` are relative to its entry in `origin_cycles`.
    """

    streams: tuple[Schedule, ...]
    cost: float
    origin_cycles: tuple[int, ...] = (0,)

    @property
    def output_stream(self) -> Schedule:
        return self.streams[-1]

    @property
    def last_output_cycle(self) -> int:
        return self.origin_cycles[-1] + self.output_stream.beat_cycles.item(-1)

    def append_stream(self, stream: Schedule, origin_cycle: int, cost: float) -> DesignCandidate:
        origin_cycles = *self.origin_cycles, origin_cycle
        return DesignCandidate((*self.streams, stream), self.cost + cost, origin_cycles)

    @property
    def blocks(self) -> list[Block]:
        return [block for stream in self.streams for block, _ in stream.instances]

    @property
    def activation_units(self) -> list[ActivationUnit]:
        return [stream.instances[-1].block for stream in self.streams[1:]]


class CostFunction(NamedTuple):
    """Reduces all resources to one number, in LUTs."""

    costs: CostModel
    weights: CostWeights

    def evaluate_stream(self, stream: Schedule) -> float:
        return sum(_evaluate_block(block, self) for block, _ in stream.instances)


@lru_cache(maxsize=32768)
def _evaluate_block(block: Block, cost_function: CostFunction) -> float:
    costs, weights = cost_function
    memory = block.estimate_memory(costs)
    return (
        block.estimate_weighted_luts(costs, weights.dsp)
        + min(memory.luts, memory.bram18s * weights.bram18)
        + block.estimate_flip_flops(costs) * weights.flip_flop
    )


def find_cheapest_candidate(
    network: Network,
    ops: Sequence[LoweredOp],
    max_cycles: int,
    cost_function: CostFunction,
    *,
    port_bytes: tuple[int, int],
) -> DesignCandidate | None:
    """Return the cheapest candidate of at most `max_cycles` per frame, if there is any."""

    def list_input_streams(busy_cycles: int) -> list[Schedule]:
        encoding = ops[0].source_encoding
        return list(generate_input_streams(network, encoding, max_cycles, busy_cycles, port_bytes))

    infeasible_streams: set[Schedule] = set()

    def search_from(streams: list[Schedule]) -> DesignCandidate | None:
        if infeasible_streams.issuperset(streams):
            return None
        if (candidate := _run_beam_search(streams, ops, cost_function)) is None:
            infeasible_streams.update(streams)
        return candidate

    candidate = search_from(list_input_streams(max_cycles))
    if candidate or not any(op.expands_input for op in ops):
        return candidate
    # A layer that sends more beats than it receives needs the input to pause after each frame.
    busy_periods = [int(max_cycles * duty_cycle) for duty_cycle in _INPUT_DUTY_CYCLES]
    for busy_cycles in busy_periods:
        # These few streams are the likeliest to be feasible: none without a pause displaces them
        # from the beam, and no upsampler fills the pause by spreading its output over the budget.
        paused_streams = [
            stream.replace_fields(latency_budget_cycles=busy_cycles)
            for stream in list_input_streams(busy_cycles)
            if stream.frame_period > busy_cycles
        ]
        if candidate := search_from(paused_streams):
            return search_from(list_input_streams(busy_cycles)) or candidate
    return next(filter(None, map(search_from, map(list_input_streams, busy_periods))), None)


def _run_beam_search(
    input_streams: Iterable[Schedule], ops: Sequence[LoweredOp], cost_function: CostFunction
) -> DesignCandidate | None:
    candidates = [
        DesignCandidate((stream,), cost_function.evaluate_stream(stream))
        for stream in input_streams
    ]
    # From this operation on, each layer could add a whole frame period to the latency.
    first_vector_op = next((op for op in ops if op.trace.output_shape[:2] == (1, 1)), None)
    beam_divisor = 1 if len(ops) <= _MAX_FULL_BEAM_LAYERS else 2
    for op in ops:
        beam = _prune_beam(candidates, _OUTPUT_BEAM_WIDTH // beam_divisor)
        if op.is_join:
            with_operands = _append_joins(beam, op, cost_function)
        else:
            started = _start_layer(beam, op, minimize_latency=op is first_vector_op)
            with_operands = _expand_candidates(started, generate_operand_streams, op, cost_function)
        accumulated = _expand_candidates(
            with_operands, generate_accumulator_streams, op, cost_function
        )
        beam = _prune_beam(accumulated, _ACCUMULATOR_BEAM_WIDTH // beam_divisor)
        candidates = list(_append_activations(beam, op, cost_function, is_last_layer=op is ops[-1]))
    return min(candidates, key=_get_ranking_key, default=None)


def _start_layer(
    candidates: Iterable[DesignCandidate], op: LoweredOp, *, minimize_latency: bool
) -> Iterator[DesignCandidate]:
    """Append an empty layer. With `minimize_latency`, also yield it with smaller budgets."""
    divisors = _LATENCY_BUDGET_DIVISORS if minimize_latency else (1,)
    [tensor] = op.trace.inputs
    for candidate in candidates:
        stream = candidate.streams[tensor]
        for budget in sorted({max(1, stream.latency_budget_cycles // d) for d in divisors}):
            layer_input = stream.replace_fields(latency_budget_cycles=budget, instances=())
            yield candidate.append_stream(layer_input, candidate.origin_cycles[tensor], cost=0)


def _append_joins(
    candidates: Iterable[DesignCandidate], op: LoweredOp, cost_function: CostFunction
) -> Iterator[DesignCandidate]:
    for candidate in candidates:
        sources = [candidate.streams[i].replace_fields(instances=()) for i in op.trace.inputs]
        origin_cycles = [candidate.origin_cycles[i] for i in op.trace.inputs]
        for joined in generate_joined_streams(op, sources, origin_cycles):
            yield candidate.append_stream(joined, 0, cost_function.evaluate_stream(joined))


def _expand_candidates(
    candidates: Iterable[DesignCandidate],
    generate_streams: Callable[[LoweredOp, Schedule], Iterable[Schedule]],
    op: LoweredOp,
    cost_function: CostFunction,
) -> Iterator[DesignCandidate]:
    stage = _SearchStage(partial(generate_streams, op), cost_function)
    for candidate in candidates:
        yield from stage.expand_candidate(candidate)


def _append_activations(
    candidates: Iterable[DesignCandidate],
    op: LoweredOp,
    cost_function: CostFunction,
    *,
    is_last_layer: bool,
) -> Iterator[DesignCandidate]:
    generate_streams = partial(generate_activation_streams, op, is_last_layer=is_last_layer)
    stages = {
        flag: _SearchStage(partial(generate_streams, follows_adder_graph=flag), cost_function)
        for flag in (False, True)
    }
    for candidate in candidates:
        block = candidate.output_stream.instances[-1].block
        follows_adder_graph = isinstance(block, MatrixVectorUnit) and block.is_adder_graph
        yield from stages[follows_adder_graph].expand_candidate(candidate)


class _SearchStage:
    """Memoises the successors of a stream. Many candidates' streams differ only by a delay."""

    def __init__(
        self,
        generate_successors: Callable[[Schedule], Iterable[Schedule]],
        cost_function: CostFunction,
    ) -> None:
        self._generate_successors, self._cost_function = generate_successors, cost_function
        self._cache: dict[Schedule, list[tuple[Schedule, float]]] = {}

    def expand_candidate(self, candidate: DesignCandidate) -> Iterator[DesignCandidate]:
        *earlier_streams, stream = candidate.streams
        first_cycle = stream.beat_cycles.item(0)
        normalised = stream.delay_beats(-first_cycle).replace_fields(instances=())
        if (successors := self._cache.get(normalised)) is None:
            successors = self._cache[normalised] = [
                (successor, self._cost_function.evaluate_stream(successor))
                for successor in self._generate_successors(normalised)
            ]
        origins = *candidate.origin_cycles[:-1], candidate.origin_cycles[-1] + first_cycle
        for successor, cost in successors:
            extended = successor.replace_fields(
                instances=stream.instances + successor.instances,
                cached_min_beat_interval=successor.min_beat_interval,
            )
            yield DesignCandidate((*earlier_streams, extended), candidate.cost + cost, origins)


def _prune_beam(candidates: Iterable[DesignCandidate], beam_width: int) -> list[DesignCandidate]:
    """Keep the cheapest of each class of stream, and `beam_width` of those per latency budget."""
    cheapest_by_class: dict[tuple[int, ...], DesignCandidate] = {}
    for candidate in candidates:
        stream = candidate.output_stream
        latency_bucket = 8 * candidate.last_output_cycle // stream.frame_period
        beat_format = stream.pixel_count, stream.lane_count, stream.min_beat_interval
        key = stream.latency_budget_cycles, *beat_format, latency_bucket
        if key not in cheapest_by_class or candidate.cost < cheapest_by_class[key].cost:
            cheapest_by_class[key] = candidate
    by_budget: dict[int, list[DesignCandidate]] = {}
    for candidate in sorted(cheapest_by_class.values(), key=lambda candidate: candidate.cost):
        by_budget.setdefault(candidate.output_stream.latency_budget_cycles, []).append(candidate)
    return [candidate for group in by_budget.values() for candidate in group[:beam_width]]


def _get_ranking_key(candidate: DesignCandidate) -> tuple[float, int]:
    """Penalise latency above 1.25 frame periods plus 64 cycles; break ties by the period."""
    frame_period = candidate.output_stream.frame_period
    pipeline_cycles = sum(
        block.estimated_latency_cycles
        for block in candidate.blocks
        if isinstance(block, ActivationUnit | MatrixVectorUnit)
    )
    latency_cycles = candidate.last_output_cycle + pipeline_cycles + PORT_LATENCY_CYCLES
    excess = max(0, latency_cycles / (1.25 * frame_period + 64) - 1)
    penalty = _MAX_LATENCY_PENALTY * (bool(excess) + min(1, excess)) / 2
    return candidate.cost * (1 + penalty), frame_period
