"""One random ternary matrix (45% zeros) times a vector of unsigned bytes, every cycle, with signed
two's complement results. alkaid optimises the same matrix in the same run, pipelined into the same
number of stages; it is built with and without its three-input adders, and the smaller is shown.
Both go through the same Yosys command as whole designs.
"""

import numpy as np
from alkaid.codegen import RTLModel
from alkaid.trace import FVArrayInput, trace

from benchmarks.measurement import Measurement
from tritflow_hw.arithmetic.adder_tree import build_signed_sum, compute_deadline_level
from tritflow_hw.arithmetic.dot_product import DotProducts, build_dot_product_terms
from tritflow_hw.codegen.systemverilog import collect_library_files, emit_pipeline
from tritflow_hw.integers import get_signed_bit_width
from tritflow_hw.netlist.builder import PipelineBuilder
from tritflow_hw.netlist.cells import Add, Signal, TernaryAdd
from tritflow_hw.target.families.xilinx import ZYNQ_7000
from tritflow_hw.toolchain.yosys import synthesise_sources

TITLE = "Adder graphs beside alkaid"


def run_benchmark(directory, is_trial):
    rng = np.random.default_rng(0)
    for input_count, output_count in [(4, 4)] if is_trial else [(16, 32), (32, 48), (64, 64)]:
        matrix = rng.choice([-1, 0, 1], (output_count, input_count), p=[0.275, 0.45, 0.275])
        name, netlist = f"{input_count} inputs x {output_count} outputs", _build_netlist(matrix)
        alkaid_luts = min(
            _count_alkaid_luts(
                matrix, netlist.latency, fuse, directory / f"alkaid{input_count}{fuse}"
            )
            for fuse in (False, True)
        )
        luts = _count_luts(netlist, input_count, directory / f"tritflow{input_count}")
        yield Measurement(name, _count_adders(netlist), column="Adders")
        yield Measurement(name, luts, column="LUT", at_most=round(0.7 * alkaid_luts))
        yield Measurement(name, alkaid_luts, column="alkaid's LUT")


def _build_netlist(matrix):
    output_count, input_count = matrix.shape
    builder = PipelineBuilder(phase_count=1, input_element_width=8, has_ternary_adders=True)
    taps = np.tile(np.arange(input_count), (output_count, 1))
    products = DotProducts(matrix[None], taps, np.full(input_count, 255))
    terms_by_lane = build_dot_product_terms(builder, products, ZYNQ_7000.cost_model.cells, 0, 0)
    deadline_level = compute_deadline_level(terms_by_lane, [1] * output_count)
    sums = []
    for terms, row in zip(terms_by_lane, matrix, strict=True):
        width = get_signed_bit_width(255 * row[row < 0].sum(), 255 * row[row > 0].sum())
        sums.append(build_signed_sum(builder, terms, np.zeros(1, object), width, deadline_level))
    builder.set_outputs(sums, max(signal.width for signal in sums))
    return builder.netlist


def _count_adders(netlist):
    """Count the adders of two or three variable operands."""
    values = (cell.value for cell in netlist.iterate_assignments())
    return sum(
        isinstance(value, TernaryAdd) or (isinstance(value, Add) and isinstance(value.a, Signal))
        for value in values
    )


def _count_luts(netlist, input_count, directory):
    rtl = emit_pipeline(
        netlist,
        module_name="matrix",
        input_width=8 * input_count,
        title="A constant matrix.",
        cell_costs=ZYNQ_7000.cost_model.cells,
    )
    files = collect_library_files(rtl, ZYNQ_7000.cost_model.cells) | {"matrix.sv": rtl}
    directory.mkdir(parents=True)
    for name, text in files.items():
        (directory / name).write_text(text)
    return synthesise_sources(sorted(directory.iterdir()), "matrix", ZYNQ_7000.synthesis_flow).luts


def _count_alkaid_luts(matrix, stage_count, fuse, directory):
    vector = FVArrayInput(matrix.shape[1]).quantize(0, 8, 0)
    logic = trace(vector, vector @ matrix.T.astype(np.float32))
    RTLModel(logic, directory, "matrix", n_stages=stage_count, ternary_fuse=fuse).write()
    sources = [path for path in (directory / "src").rglob("*.v") if "wrapper" not in path.name]
    return synthesise_sources(sources, "matrix", ZYNQ_7000.synthesis_flow).luts
