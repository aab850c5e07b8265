"""The pipeline builder's scheduling, and each cell's emitted RTL against its definition."""

import subprocess

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tritflow_hw.arithmetic.csd import count_csd_digits, encode_csd
from tritflow_hw.codegen.systemverilog import collect_library_files, emit_pipeline
from tritflow_hw.netlist.builder import PipelineBuilder
from tritflow_hw.netlist.cells import (
    Compare,
    Concat,
    Constant,
    DigitProduct,
    Invert,
    Multiply,
    Mux,
    PhaseTable,
    ReduceOr,
    SelectAdd,
    ShiftLeft,
    SignedAdd,
    SignExtend,
    Slice,
    ZeroExtend,
)
from tritflow_hw.target.families.xilinx import ZYNQ_7000
from tritflow_hw.toolchain.discovery import find_tool

CELL_COSTS = ZYNQ_7000.cost_model.cells
NEVER = PhaseTable.from_values("never", [0])
ODD_PHASE = PhaseTable.from_values("odd", [0, 1])
OUTPUT_WIDTH = 8

# Beat n has phase n % 2, and its input is n // 2: a is bits 3:0 and b is bits 6:4.
TESTBENCH = """
module testbench;
  logic clk = 0, rst = 1, in_valid = 0;
  logic [7:0] in_data, beat_index = 0;
  logic out_data_valid = 0;
  wire out_valid;
  wire [%d:0] out_data;
  tritflow_cells dut (.*);
  always #1 clk = !clk;
  always @(posedge clk) begin
    {rst, in_valid} <= 2'b01;
    if (in_valid) {beat_index, in_data} <= {beat_index + 1'b1, beat_index >> 1};
    out_data_valid <= !rst && out_valid;
    if (out_data_valid) $display("%%h", out_data);
  end
  initial #600 $finish;
endmodule
"""


def create_builder(phase_count=2):
    """Return a builder, and its 4-bit and 3-bit inputs."""
    builder = PipelineBuilder(phase_count=phase_count, input_element_width=4)
    return builder, builder.get_input(0, 15), builder.get_input(1, 7)


def simulate_netlist(netlist, directory):
    """Return beats x outputs for the first 256 beats of `TESTBENCH`."""
    rtl = emit_pipeline(
        netlist, module_name="tritflow_cells", input_width=8, title="Cells.", cell_costs=CELL_COSTS
    )
    files = collect_library_files(rtl, CELL_COSTS) | {"tritflow_cells.sv": rtl}
    for name, text in (files | {"testbench.sv": TESTBENCH % (netlist.output_width - 1)}).items():
        (directory / name).write_text(text)
    iverilog = find_tool("iverilog")
    for command in (
        [find_tool("verilator"), "--lint-only", "-Wall", "--top-module", "tritflow_cells", *files],
        [iverilog, "-g2012", "-o", "testbench", *files, "testbench.sv"],
    ):
        subprocess.run(command, cwd=directory, check=True)
    vvp = [iverilog.with_name("vvp"), "-n", "testbench"]
    lines = subprocess.check_output(vvp, cwd=directory, text=True).splitlines()
    return np.array([list(bytes.fromhex(line))[::-1] for line in lines[:256]])


def test_emitted_cells_match_their_definitions_for_all_inputs(tmp_path):
    builder, a, b = create_builder()
    beats = np.arange(256)
    phase, x, y = beats % 2, beats >> 1 & 15, beats >> 5
    signed_x, signed_y = (x ^ 8) - 8, (y ^ 4) - 4
    increments = [PhaseTable.from_values("k", values, width=4) for values in ([3, -2], [1, 6])]
    maximum = Mux(Compare(a, ">", b), a, b)
    digits = np.array([-2, -1, 0, 1, 2, 1, 0, -1])[y]
    multiples = digits * x + 31 * (digits < 0)
    expected_by_value = [
        (Slice(a, 1, 2), x >> 1 & 3),
        (Concat((ZeroExtend(b, 4), a)), 16 * y + x),
        (SignExtend(b, 6), signed_y % 64),
        (DigitProduct(a, b, (-2, -1, 0, 1, 2, 1, 0, -1)), multiples),
        (ShiftLeft(a, 3), x << 3),
        (ShiftLeft(a, PhaseTable.from_values("shift", [3, 1])), x << 3 - 2 * phase),
        (ShiftLeft(maximum, ODD_PHASE), np.maximum(x, y) << phase),
        (Invert(b, ODD_PHASE), y ^ 7 * phase),
        (ReduceOr(Invert(b, ODD_PHASE)), y != 7 * phase),
        (Compare(b, ">=", a), y >= x),
        (Compare(a, "<", b, signed=True), signed_x < signed_y),
        (Mux(Invert(Slice(a, 0, 1), ODD_PHASE), Constant(5, 3), a), np.where(x & 1 ^ phase, 5, x)),
        (Concat((Constant(0, 1), ZeroExtend(Invert(b, ODD_PHASE), 5))), y ^ 7 * phase),
        (
            SelectAdd(a, Slice(b, 0, 1), *increments),
            (x + np.where(y & 1, 3 - 5 * phase, 1 + 5 * phase)) % 16,
        ),
        (SignedAdd(a, b, 6), (signed_x + signed_y) % 64),
        (SignedAdd(a, b, 6, subtract=True), (signed_x - signed_y) % 64),
        (Multiply(a, b, 7, dsp_count=1), signed_x * signed_y % 128),
    ]
    outputs = [builder.add_register("result", value) for value, _ in expected_by_value]
    lookup_values = np.arange(16).reshape(2, 8) ** 2
    outputs += [builder.add_adder(a, b, ODD_PHASE, 22), builder.add_lookup("lut", lookup_values, b)]
    outputs += [builder.add_adder(a, b, ODD_PHASE, 127, shift) for shift in (-2, 2, 4)]
    builder.set_outputs(outputs, OUTPUT_WIDTH)
    expected = [values for _, values in expected_by_value]
    expected += [x + (y ^ 7 * phase), lookup_values[phase, y]]
    expected += [m * x + n * (y ^ 7 * phase) for m, n in ((4, 1), (1, 4), (1, 16))]

    actual = simulate_netlist(builder.netlist, tmp_path)

    for output, actual_values, expected_values in zip(outputs, actual.T, expected, strict=True):
        assert np.array_equal(actual_values, expected_values), output.name


def test_builder_chains_two_adders_per_stage_and_shares_delay_registers():
    builder, total, b = create_builder(phase_count=1)
    stages = []
    for _ in range(5):
        total = builder.add_adder(total, b, NEVER, total.max_value + b.max_value)
        stages.append(total.stage)
    builder.set_outputs([total, b], OUTPUT_WIDTH)

    assert stages == [0, 0, 1, 1, 2]
    assert builder.netlist.latency == 3
    registers = [register for stage in builder.netlist.stages for register in stage.registers]
    delay_chain = [register for register in registers if register.output.name.startswith(b.name)]
    assert [CELL_COSTS.must_preserve(register) for register in delay_chain] == [False, False, True]


def test_equal_tables_share_a_rom_field_and_constant_tables_need_none():
    builder, a, b = create_builder()
    for signal, values in (a, [0, 1]), (b, [0, 1]), (a, [1, 1]):
        builder.add_register("inverted", Invert(signal, PhaseTable.from_values("enable", values)))

    (memory,) = builder.netlist.memories.values()
    assert memory.contents.pack_words() == [0, 1]


@pytest.mark.parametrize(
    ("widths", "dsp_count"), [((18, 25), 1), ((25, 18), 1), ((19, 19), 2), ((26, 19), 4)]
)
def test_dsp_count_follows_the_port_widths(widths, dsp_count):
    assert CELL_COSTS.count_dsps(*widths) == dsp_count


@given(st.integers(-(2**62), 2**62))
def test_csd_digits_sum_to_the_number_and_are_not_adjacent(number):
    digits = encode_csd(number)
    assert sum(sign << shift for shift, sign in digits) == number
    assert (np.diff([digit.shift for digit in digits]) <= -2).all()
    assert count_csd_digits(np.array(number // 4)) == len(encode_csd(number // 4))
