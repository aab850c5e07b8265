"""Each primitive body equals its portable one, by a SAT proof over Yosys's cell models."""

import random
from dataclasses import replace
from itertools import product

import numpy as np
import pytest

from tritflow_common.errors import TritflowError
from tritflow_hw.codegen.systemverilog import collect_library_files, emit_value, emit_wire
from tritflow_hw.netlist.cells import ProductAdd, Signal, TernaryAdd, TruthTable, Wire
from tritflow_hw.target.families.xilinx import ZYNQ_7000
from tritflow_hw.toolchain.yosys import run_yosys

CELL_COSTS = ZYNQ_7000.cost_model.cells


def draw_adders(count):
    rng = np.random.default_rng(0)
    yield TernaryAdd(*(Signal.from_width(name, 8) for name in "abc"), (False, True), (0, 0, 0), 10)
    for _ in range(count - 1):
        operands = [Signal.from_width(name, int(rng.integers(1, 7))) for name in "abc"]
        shifts = rng.integers(0, 8, 3) * (rng.random() < 0.6)
        shifts = tuple((shifts - shifts.min()).tolist())
        top = max(operand.width + shift for operand, shift in zip(operands, shifts, strict=True))
        inverts = tuple((rng.random(2) < 0.5).tolist())
        enable = Signal("enable", 1) if inverts[1] and rng.random() < 0.5 else None
        yield TernaryAdd(*operands, inverts, shifts, top + int(rng.integers(3)), enable)


def draw_truth_tables(count):
    """Cycle through every input width, with one to three outputs."""
    rng = random.Random(0)
    for index in range(count):
        address = Signal.from_width("address", 1 + index % 10)
        columns = [rng.getrandbits(2**address.width) for _ in range(1 + index % 3)]
        yield TruthTable(address, tuple(columns))


def draw_product_adders(count):
    """Yield `count` each with two and with three operands. Some have a constant weight for `a`."""
    rng = random.Random(0)
    for index in range(count):
        a, b = (Signal.from_width(name, rng.randint(3, 8)) for name in "ab")
        candidates = list(product((-1, 0, 1) if index % 4 else (1,), (-1, 0, 1)))
        pairs = rng.sample(candidates, rng.randint(3, min(8, len(candidates))))
        yield ProductAdd(a, b, None, Signal("code", len(pairs) - 1), tuple(pairs))
        triples = rng.sample([row for row in product((-1, 0, 1), repeat=3) if 0 in row], 4)
        b, c = (replace(a, name=name) for name in "bc")
        yield ProductAdd(a, b, c, Signal("code", 3), tuple(triples))


PRIMITIVES = {
    "tritflow_ternary_adder": draw_adders,
    "tritflow_product_adder": draw_product_adders,
    "tritflow_truth_table": draw_truth_tables,
}


def load_source(module):
    [source] = collect_library_files(f"  {module} #", CELL_COSTS).values()
    return source


def prove_equivalence(module, source, cells, directory):
    """The proof also fails if there are more LUTs than the cost model predicts."""
    lines = ["module top(input [31:0] x);"]
    for index, cell in enumerate(cells):
        cell = cell.map_operands(lambda port, i=index: replace(port, name=f"{port.name}{i}"))
        actual, expected = (Signal.from_width(f"{name}{index}", cell.width) for name in "pq")
        lines += [
            f"wire [{port.width - 1}:0] {emit_value(port)} = x[{8 * position}+:{port.width}];"
            for position, port in enumerate(cell.operands)
        ]
        lines += [
            emit_wire(Wire(actual, cell)),
            emit_wire(Wire(expected, cell)).replace(module, "portable"),
            f"(* keep *) wire differs{index} = {actual.name} != {expected.name};",
        ]
    max_luts = sum(map(CELL_COSTS.estimate_luts, cells))
    run_proofs(module, source, lines, len(cells), max_luts, directory)


def run_proofs(module, source, lines, proof_count, max_luts, directory):
    """Prove that each net `differs0`, `differs1`, ... of the module begun by `lines` is zero."""
    portable = "`define TRITFLOW_PORTABLE\n" + load_source(module).replace(module, "portable")
    (directory / "top.sv").write_text("\n".join([source, portable, *lines, "endmodule"]))
    proofs = "; ".join(
        f"sat -verify -prove differs{i} 0 w:differs{i} %ci*" for i in range(proof_count)
    )
    script = (
        "read_verilog -lib +/xilinx/cells_sim.v; hierarchy -top top; proc; flatten; "
        f"select -assert-min {proof_count // 2} t:LUT6*; "
        f"select -assert-max {max_luts} t:LUT6*; "
        "techmap -wb -map +/xilinx/cells_sim.v t:LUT6* t:MUXF* t:CARRY4; opt_clean; cd top; "
    )
    run_yosys([directory / "top.sv"], script + proofs, directory)


@pytest.mark.parametrize(
    ("module", "count"),
    [("tritflow_ternary_adder", 40), ("tritflow_product_adder", 12), ("tritflow_truth_table", 24)],
)
def test_primitive_equals_its_portable_body(module, count, tmp_path):
    prove_equivalence(module, load_source(module), list(PRIMITIVES[module](count)), tmp_path)


def test_multiplexer_equals_its_portable_body(tmp_path):
    module, width, counts = "tritflow_multiplexer", 3, range(2, 17)
    lines = [f"module top(input [{16 * width - 1}:0] words, input [3:0] index);"]
    for i, count in enumerate(counts):
        select = f"index[{(count - 1).bit_length() - 1}:0]"
        ports = f"words[{count * width - 1}:0], {select}"
        lines += [
            f"wire [{width - 1}:0] p{i}, q{i};",
            f"{module} #({width}, {count}) actual{i} ({ports}, p{i});",
            f"portable #({width}, {count}) expected{i} ({ports}, q{i});",
            f"(* keep *) wire differs{i} = {select} < {count} && p{i} != q{i};",
        ]
    max_luts = sum(ZYNQ_7000.cost_model.estimate_multiplexer_luts(n, width) for n in counts)
    run_proofs(module, load_source(module), lines, len(counts), max_luts, tmp_path)


@pytest.mark.parametrize(
    ("module", "original", "fault"),
    [
        ("tritflow_ternary_adder", "X & Y | X & Z | Y & Z", "X & Y | X & Z"),
        ("tritflow_ternary_adder", "| majority & (HAS_TWO & ~SAVES_CARRY)", ""),
        ("tritflow_product_adder", "{X ^ Y, X}", "{X ^ Y, ~X}"),
        ("tritflow_truth_table", ".S(x[7])", ".S(x[6])"),
    ],
)
def test_injected_fault_is_refuted(module, original, fault, tmp_path):
    source, cells = load_source(module), list(PRIMITIVES[module](12))
    assert original in source
    with pytest.raises(TritflowError, match="proof did fail"):
        prove_equivalence(module, source.replace(original, fault), cells, tmp_path)
