"""Allocates DSPs and block RAM to the lanes and memories where they save the most LUTs."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from tritflow_hw.backends.dataflow.blocks import Block
from tritflow_hw.backends.dataflow.schedule import Schedule
from tritflow_hw.backends.dataflow.units import ActivationUnit, MatrixVectorUnit
from tritflow_hw.netlist.pipeline import Netlist
from tritflow_hw.target.cost_model import CostModel, MemoryCost


class MemoryRequest(NamedTuple):
    """`owner` is the block or netlist memory whose `block_ram` field records the decision."""

    owner: Any
    cost: MemoryCost
    is_netlist_rom: bool = False


@dataclass
class DspAllocation:
    """A layer's DSP blocks: for its `products`, and for each of its activation `lanes`."""

    products: int = 0
    lanes: list[int] = field(default_factory=list)
    saved_luts: float = 0
    saved_product_luts: float = 0  # Included in `saved_luts`.

    @property
    def total(self) -> int:
        return self.products + sum(self.lanes)


def allocate_dsps(
    layers: Sequence[Schedule], available_dsps: int, costs: CostModel
) -> list[DspAllocation]:
    """Return each layer's blocks, which go first to the multipliers that save the most LUTs."""
    allocations = [DspAllocation() for _ in layers]
    # The LUTs saved per block, the blocks, and the activation lane, which is None for products.
    requests: list[tuple[float, int, DspAllocation, int | None]] = []
    for layer, allocation in zip(layers, allocations, strict=True):
        for unit, _ in layer.instances:
            if isinstance(unit, MatrixVectorUnit):
                requests += [
                    (*request, allocation, None) for request in unit.list_dsp_requests(costs)
                ]
            elif isinstance(unit, ActivationUnit):
                allocation.lanes = [0] * (unit.pixel_count * unit.lane_count)
                for index, lane in enumerate(unit.requantizers * unit.pixel_count):
                    if saved_luts := unit.estimate_luts_saved_by_dsps(lane, costs):
                        dsp_count = lane.count_dsps(costs.cells)
                        requests.append((saved_luts / dsp_count, dsp_count, allocation, index))
    for saved_luts, dsp_count, allocation, lane_index in sorted(requests, key=lambda r: -r[0]):
        if lane_index is None:
            dsp_count = min(dsp_count, available_dsps)
            allocation.products += dsp_count
            allocation.saved_product_luts += saved_luts * dsp_count
        elif dsp_count <= available_dsps:
            allocation.lanes[lane_index] = dsp_count
        else:
            continue
        available_dsps -= dsp_count
        allocation.saved_luts += saved_luts * dsp_count
    return allocations


def list_memory_requests(
    blocks: Iterable[Block | Netlist], costs: CostModel
) -> list[MemoryRequest]:
    """Return the memories of `blocks`, in descending order of LUTs saved per block RAM."""
    requests = (request for block in blocks for request in _iterate_memories(block, costs))
    return sorted(requests, key=lambda request: -request.cost.luts / request.cost.bram18s)


def _iterate_memories(block: Block | Netlist, costs: CostModel) -> Iterator[MemoryRequest]:
    if isinstance(block, Netlist):
        for rom in block.memories.values():
            luts = costs.estimate_netlist_rom(len(rom.contents.distinct_columns), rom.depth).luts
            bram18s = costs.estimate_netlist_rom(rom.width, rom.depth).bram18s
            yield MemoryRequest(rom, MemoryCost(luts, bram18s), is_netlist_rom=True)
    elif (cost := block.estimate_memory(costs)).luts:
        yield MemoryRequest(block, cost)


def allocate_block_ram(
    requests: Sequence[MemoryRequest], available_bram18s: int, design_luts: int, costs: CostModel
) -> set[int]:
    """Return the `id` of each owner whose memory is to be in block RAM."""
    policy = costs.allocation
    spare_bram18s = min(policy.max_spare_bram18s, design_luts // policy.luts_per_spare_bram18)
    # A ROM gets no spare block RAM, whose slow output would feed an adder.
    rams = [request for request in requests if not request.is_netlist_rom]
    owner_ids: set[int] = set()
    allocated_bram18s = 0
    for candidates, threshold, max_bram18s in (
        (requests, policy.min_luts_saved_per_bram18, available_bram18s),
        (rams, policy.min_luts_saved_per_spare_bram18, min(spare_bram18s, available_bram18s)),
    ):
        eligible = [
            (owner, cost)
            for owner, cost, _ in candidates
            if id(owner) not in owner_ids and cost.luts >= threshold * cost.bram18s
        ]
        for index in solve_knapsack([c for _, c in eligible], max_bram18s - allocated_bram18s):
            owner, cost = eligible[index]
            owner_ids.add(id(owner))
            allocated_bram18s += cost.bram18s
    return owner_ids


def solve_knapsack(memories: Sequence[MemoryCost], available_bram18s: int) -> tuple[int, ...]:
    """Return the indices of the memories that save the most LUTs within `available_bram18s`.

    A greedy choice leaves block RAM unused, which makes the area jump between similar rates.
    """
    best_by_bram18s: dict[int, tuple[float, tuple[int, ...]]] = {0: (0, ())}
    for index, memory in enumerate(memories):
        for bram18s, (saved_luts, indices) in list(best_by_bram18s.items()):
            if (total_bram18s := bram18s + memory.bram18s) <= available_bram18s:
                entry = saved_luts + memory.luts, (*indices, index)
                best_entry = best_by_bram18s.get(total_bram18s, entry)
                best_by_bram18s[total_bram18s] = max(entry, best_entry)
    return max(best_by_bram18s.values())[1]


def map_to_block_ram(block: Any, owner_ids: set[int]) -> Any:
    """Return a copy of `block` in which the memories in `owner_ids` are in block RAM."""
    if isinstance(block, Netlist):
        names = {name for name, rom in block.memories.items() if id(rom) in owner_ids}
        return block.map_to_block_ram(names)
    return replace(block, block_ram=True) if id(block) in owner_ids else block
