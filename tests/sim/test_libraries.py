"""The library that both testbenches share, and the prelude that every model is compiled with."""

import numpy as np

from tritflow_hw.frames import trial_frames
from tritflow_sim import cocotb_runner, probe, testbench, verilator
from tritflow_sim.harness import compile_harness, run_frames
from tritflow_sim.libraries import compile_bare_library
from tritflow_sim.traffic import Traffic

PRODUCT_WIDTHS = 2, 7, 8, 9, 16, 17, 31, 32
MULTIPLIER_MODULE = """
module multiplier (
    input aclk, aresetn, s_axis_tvalid, s_axis_tlast, m_axis_tready, input [63:0] s_axis_tdata,
    output s_axis_tready, m_axis_tvalid, m_axis_tlast, output [31:0] m_axis_tdata);
  assign {s_axis_tready, m_axis_tvalid, m_axis_tlast} = {m_axis_tready, s_axis_tvalid, 1'b0};
  assign m_axis_tdata = %s;
endmodule
"""


def test_testbenches_share_one_library_and_agree_on_idle_cycles(
    build, network, tmp_path, monkeypatch
):
    compile_harness(build)
    cocotb_runner.prepare_cocotb()
    monkeypatch.setattr(verilator, "run_tool", None)  # Any further compilation fails.
    results, check_logs = [], probe.check_logs

    def record_result(*arguments):
        results.append(check_logs(*arguments))
        return results[-1]

    monkeypatch.setattr(probe, "check_logs", record_result)
    (working_directory := tmp_path / "empty").mkdir()
    monkeypatch.chdir(working_directory)
    frames, traffic = trial_frames(network, 6), Traffic(idle=0.6, long_pauses=False)
    cocotb_runner.check_streams(build, network, frames, traffic, tmp_path / "mismatch.vcd")
    harness_result = run_frames(build, frames, traffic)

    assert np.array_equal(harness_result.logits, network.run(frames))
    assert results[0][1:] == harness_result[1:]
    assert harness_result.cycles_per_frame > build.manifest["cycles_per_frame"]
    assert not list(working_directory.iterdir())  # The probe writes no logs for the harness.


def test_signed_products_are_exact_at_every_width(tmp_path):
    def sign_extend(values, width):
        return (values + 2 ** (width - 1)) % 2**width - 2 ** (width - 1)

    operands = np.random.default_rng(0).integers(0, 2**32, (200, 2))
    terms, expected = [], 0
    for width in PRODUCT_WIDTHS:
        left, right = f"s_axis_tdata[0+:{width // 2}]", f"s_axis_tdata[32+:{width}]"
        terms.append(f"32'($unsigned({width}'($signed({left}) * $signed({right}))))")
        products = sign_extend(operands[:, 0], width // 2) * sign_extend(operands[:, 1], width)
        expected ^= products % 2**width
    source = tmp_path / "multiplier.sv"
    source.write_text(MULTIPLIER_MODULE % " ^ ".join(terms))

    library = compile_bare_library([source], "multiplier", optimise=False)
    beats = np.zeros(len(operands), testbench.BEAT_DTYPE)
    _, received = testbench.Testbench(library, 8).transfer_beats(
        operands.astype("<u4").view(np.uint8), beats, beats, timeout_cycles=10
    )
    assert np.array_equal(received["word"] % 2**32, expected)
