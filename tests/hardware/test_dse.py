"""Design-space exploration: which design each choice of rate selects, and what fits a board."""

from dataclasses import replace

import pytest

from random_networks import (
    create_perceptron,
    create_random_network,
    create_reference_like_network,
    create_tiny_network,
)
from tritflow import TritflowError
from tritflow.modelfile import load_model
from tritflow_hw.backends.dataflow import search
from tritflow_hw.backends.dataflow.allocation import solve_knapsack
from tritflow_hw.backends.dataflow.dse import DesignSpaceExplorer
from tritflow_hw.backends.dataflow.elaboration import elaborate_design
from tritflow_hw.backends.dataflow.lowering import _LOWERINGS, lower_graph
from tritflow_hw.backends.dataflow.schedule import Schedule
from tritflow_hw.backends.dataflow.search import CostFunction, find_cheapest_candidate
from tritflow_hw.backends.selection import DesignSelector
from tritflow_hw.codegen.dataflow import generate_core_files
from tritflow_hw.target.board import load_board
from tritflow_hw.target.cost_model import MemoryCost
from tritflow_hw.target.resources import Resources

SMALL_CNN = create_reference_like_network(side=16, widths=(8, 12, 12))


def resize_board(board, *, has_dma_luts=True, **device_resources):
    overhead = board.platform_overhead._replace(luts=board.platform_overhead.luts * has_dma_luts)
    device = replace(board.device, **device_resources)
    return replace(board, device=device, platform_overhead=overhead)


def parse_nearest_cycles(error):
    return int(str(error.value).split()[-1])


def test_default_is_one_pixel_per_cycle(board):
    network = create_reference_like_network(side=16)
    assert DesignSpaceExplorer(network, board).find_default_design().cycles_per_frame == 16 * 16


def test_default_slows_down_to_fit_half_of_the_board(board):
    network = create_reference_like_network(side=8, widths=(24, 48))
    unconstrained = DesignSpaceExplorer(network, board).find_default_design()
    board = resize_board(board, luts=int(1.2 * unconstrained.resources.luts), has_dma_luts=False)
    constrained = DesignSpaceExplorer(network, board).find_default_design()
    assert constrained.resources.luts <= 0.6 * unconstrained.resources.luts
    assert constrained.cycles_per_frame > unconstrained.cycles_per_frame


@pytest.mark.parametrize("widths", [(128, 128, 10), (200, 10), (96, 160, 96, 7)])
def test_default_is_near_minimum_area_but_not_slowest_when_no_rate_fits_half(board, widths):
    network = create_perceptron(inputs=200, widths=widths)
    board = resize_board(board, bram18s=8)  # The DMA takes all 8, so the weights are in LUTs.
    smallest = DesignSpaceExplorer(network, board).find_smallest_design(10**9)
    board = resize_board(board, luts=int(1.7 * smallest.resources.luts), has_dma_luts=False)
    design = DesignSpaceExplorer(network, board).find_default_design()
    assert design.resources.luts <= 1.2 * smallest.resources.luts
    slowest_cycles = max(layer.weights.size for layer in network.layers)  # A product per cycle.
    assert design.cycles_per_frame <= slowest_cycles / 4


def test_fastest_design_saturates_the_memory_port(board):
    design = DesignSpaceExplorer(SMALL_CNN, board).find_fastest_design()
    assert design.cycles_per_frame == 16 * 16 // board.port_bytes


def test_area_falls_as_max_cycles_rises(board):
    explorer = DesignSpaceExplorer(SMALL_CNN, board)
    designs = map(explorer.find_smallest_design, (32, 64, 200, 256, 1024, 10**9))
    luts = [design.resources.luts for design in designs]
    assert luts == sorted(luts, reverse=True)


def test_area_falls_threefold_when_none_of_it_is_in_dsps(board):
    explorer = DesignSpaceExplorer(SMALL_CNN, board, max_dsp=0)
    designs = map(explorer.find_smallest_design, (32, 64, 128, 256, 1024, 10**9))
    luts = [design.resources.luts for design in designs]
    assert luts == sorted(luts, reverse=True)
    assert luts[-1] < luts[0] / 3


@pytest.mark.parametrize(
    "network",
    [
        SMALL_CNN,
        create_perceptron(),
        *(create_random_network(seed, max_channels=13) for seed in range(3)),
    ],
)
def test_no_selected_design_is_dominated_by_a_point_of_the_pareto_front(board, network):
    explorer = DesignSpaceExplorer(network, board)
    front = explorer.compute_pareto_front()
    bounds = [int(factor * front[0].cycles_per_frame) for factor in (1.3, 2.8, 5.1, 7.7, 39)]
    designs = [explorer.find_default_design(), *map(explorer.find_smallest_design, bounds)]
    for design in designs + front:
        faster_designs = [d for d in front if d.cycles_per_frame < design.cycles_per_frame]
        assert all(design.resources.luts <= d.resources.luts for d in faster_designs)


def test_loose_bound_does_not_select_a_needlessly_slow_design(board):
    design = DesignSpaceExplorer(SMALL_CNN, board).find_smallest_design(10**12)
    assert design.cycles_per_frame < 50_000


def test_knapsack_prefers_total_saving_to_saving_per_block_ram():
    memories = [MemoryCost(6_100, 6), MemoryCost(5_000, 5), MemoryCost(5_000, 5)]
    assert solve_knapsack(memories, available_bram18s=10) == (1, 2)
    assert solve_knapsack(memories, available_bram18s=9) == (0,)


@pytest.mark.parametrize("luts", [9_000, 10_000, 11_000, 12_000])
def test_fastest_design_stays_within_routable_utilisation(board, luts):
    design = DesignSpaceExplorer(SMALL_CNN, resize_board(board, luts=luts)).find_fastest_design()
    assert design.resources.luts + 5_000 <= 0.8 * luts
    assert design.slice_usage.slices + 5_000 / 4 <= 0.9 * luts / 4


def test_carry_slices_reject_a_design_whose_luts_fit(board):
    design = DesignSpaceExplorer(SMALL_CNN, board).find_smallest_design(32)
    board = resize_board(board, luts=int(design.resources.luts / 0.79), has_dma_luts=False)
    with pytest.raises(TritflowError, match="would not fit"):
        DesignSpaceExplorer(SMALL_CNN, board).find_smallest_design(32)


def test_rate_beyond_the_memory_port_is_rejected_with_the_nearest(board):
    with pytest.raises(TritflowError, match="memory port") as error:
        DesignSpaceExplorer(SMALL_CNN, board).find_smallest_design(31)
    assert parse_nearest_cycles(error) == 32


def test_oversized_design_is_rejected_with_the_nearest_rate_that_fits(board):
    explorer = DesignSpaceExplorer(SMALL_CNN, resize_board(board, luts=8_750))
    with pytest.raises(TritflowError, match="would not fit") as error:
        explorer.find_smallest_design(32)
    assert explorer.find_smallest_design(parse_nearest_cycles(error)).resources.luts <= 2_000


def test_flip_flops_limit_the_fastest_design(board):
    explorer = DesignSpaceExplorer(SMALL_CNN, resize_board(board, flip_flops=12_000))
    assert explorer.find_fastest_design().cycles_per_frame > 32


def test_model_that_fits_at_no_rate_is_rejected(board):
    with pytest.raises(TritflowError, match="at any rate"):
        DesignSpaceExplorer(
            create_tiny_network(), resize_board(board, luts=50)
        ).find_default_design()


def test_operation_without_a_lowering_is_rejected_by_name(monkeypatch):
    network = create_tiny_network()
    monkeypatch.delitem(_LOWERINGS, type(network.layers[-1]))
    with pytest.raises(TritflowError, match=r"layer 'dense3': expected one of .*Conv.*got Dense"):
        lower_graph(network)


def test_shift_requantisers_need_no_dsp_at_any_rate(board):
    explorer = DesignSpaceExplorer(create_reference_like_network(side=16, multiplier_bits=1), board)
    designs = map(explorer.find_smallest_design, (64, 256, 4096))
    assert {design.resources.dsps for design in designs} == {0}


@pytest.mark.parametrize(
    ("name", "cycles", "max_luts", "max_dsps"),
    [
        ("reference", 512, 18_500, 220),
        ("reference", 1_024, 7_750, 128),
        ("reference", 4_096, 5_500, 32),
        ("reference", 32_768, 2_200, 5),
        ("strided", 512, 6_500, 72),
    ],
)
def test_benchmark_models_meet_size_and_latency_targets(
    shared, board, name, cycles, max_luts, max_dsps
):
    network = load_model(shared / "models" / f"{name}.onnx")
    design = DesignSpaceExplorer(network, board).find_smallest_design(cycles)
    assert design.cycles_per_frame == cycles
    assert design.latency_cycles <= 1.25 * cycles + 64
    assert design.resources.is_within(Resources(max_luts, max_dsps, bram18s=8))


@pytest.mark.parametrize("seed", range(12))
def test_cached_min_beat_interval_matches_the_schedule(board, monkeypatch, seed):
    replace_fields, matches = Schedule.replace_fields, []

    def replace_fields_and_check(stream, **changes):
        result = replace_fields(stream, **changes)
        if result.cached_min_beat_interval:
            matches.append(result.cached_min_beat_interval == result.compute_beat_intervals().min())
        return result

    monkeypatch.setattr(Schedule, "replace_fields", replace_fields_and_check)
    DesignSpaceExplorer(create_random_network(seed, max_channels=13), board).compute_pareto_front()
    assert matches
    assert all(matches)


@pytest.mark.parametrize(("seed", "max_cycles"), [(2, 72), (19, 12)])  # Padding lengthens these.
def test_failed_search_is_not_repeated_at_another_duty_cycle(board, monkeypatch, seed, max_cycles):
    network, searches, run_search = create_random_network(seed), [], search._run_beam_search

    def record_search(streams, *arguments):
        searches.append(frozenset(streams))
        return run_search(streams, *arguments)

    monkeypatch.setattr(search, "_run_beam_search", record_search)
    costs, ops = board.device.family.cost_model, lower_graph(network)
    cost_function = CostFunction(costs, costs.weights)
    assert find_cheapest_candidate(network, ops, max_cycles, cost_function, port_bytes=(1, 8))
    assert len(set(searches)) == len(searches) > 2


@pytest.mark.slow
def test_rejected_rate_does_not_repeat_the_bisection(monkeypatch):
    searches = []

    def record_search(network, ops, *arguments, **options):
        searches.append(arguments)
        return find_cheapest_candidate(network, ops, *arguments, **options)

    monkeypatch.setattr(f"{DesignSpaceExplorer.__module__}.find_cheapest_candidate", record_search)
    selector = DesignSelector(create_reference_like_network(), load_board("icebreaker"))
    with pytest.raises(TritflowError, match="cannot meet 4096 cycles"):
        selector.find_smallest_design(4096)
    assert len(searches) < 1.25 * len(set(searches))


def test_elaboration_does_not_modify_an_earlier_design(board):
    """The designs share cached netlists, but only one has block RAM for the weights."""
    network, costs = create_perceptron(inputs=256), board.device.family.cost_model
    candidate = find_cheapest_candidate(
        network, lower_graph(network), 1024, CostFunction(costs, costs.weights), port_bytes=(1, 8)
    )
    design = elaborate_design(candidate, Resources(10**5, 0, 100), costs)
    expected_files = generate_core_files(design, costs.cells)
    assert any('rom_style = "block"' in text for text in expected_files.values())
    assert elaborate_design(candidate, Resources(10**5, 0, 0), costs).resources.bram18s == 0
    assert generate_core_files(design, costs.cells) == expected_files
