"""The reference network through `tritflow synth --route`: Yosys and nextpnr, with one placement
seed, on a Lattice LFE5U-85F of speed grade 8. That is the only family with open tools that is large
enough. The clock is that of paths between registers, and is evidence, not a result for AMD parts.

The last two columns are the LUTs on the longest path of Yosys's 7-series netlist, for `--board
generic` and for an AMD board. Carry chains are not counted.
"""

import time
from concurrent.futures import ThreadPoolExecutor

from benchmarks.logic_depth import count_logic_levels
from benchmarks.measurement import Measurement, get_shared_path
from tests.random_networks import create_edge_case_networks
from tritflow.api.compile import compile_model
from tritflow.api.synth import route
from tritflow_hw.processes import get_core_count
from tritflow_hw.toolchain.yosys import map_to_cells

TITLE = "Clock after place and route"


def run_benchmark(directory, is_trial):
    model = (
        create_edge_case_networks()["one_byte"]
        if is_trial
        else get_shared_path("models/reference.onnx")
    )
    min_mhz_by_cycles = {8: None} if is_trial else {4_096: 125, 32_768: 150}

    def measure_row(cycles):
        build = compile_model(model, directory / str(cycles), cycles_per_frame=cycles)
        start = time.perf_counter()
        timing = route(build)
        seconds = time.perf_counter() - start
        portable_levels = _count_levels(
            compile_model(model, directory / f"p{cycles}", cycles_per_frame=cycles, board="generic")
        )
        name, path = f"{cycles:,} cycles per frame", timing.critical_path
        return [
            Measurement(
                name, timing.clock_mhz, "MHz", column="Clock", at_least=min_mhz_by_cycles[cycles]
            ),
            Measurement(name, path.levels, column="Logic levels on the critical path"),
            Measurement(name, path.logic_ns, "ns", column="Logic delay"),
            Measurement(name, path.routing_ns, "ns", column="Routing delay"),
            Measurement(name, seconds, "s", column="Run time"),
            Measurement(name, portable_levels, column="7-series levels, portable"),
            Measurement(name, _count_levels(build), column="AMD", at_most=portable_levels),
        ]

    with ThreadPoolExecutor(get_core_count()) as pool:
        for measurements in pool.map(measure_row, min_mhz_by_cycles):
            yield from measurements


def _count_levels(build):
    cells, _ = map_to_cells(build.sources, build.top, build.board.device.family.synthesis_flow)
    return count_logic_levels(cells)
