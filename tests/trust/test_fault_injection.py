"""Faults injected into generated RTL, each of which every testbench must detect."""

import json
import re
from functools import partial

import numpy as np
import pytest

from exactness import check_frames_on_verilator
from hardware.test_joins import create_residual_block
from random_networks import create_tiny_network
from tritflow.api.compile import compile_model
from tritflow.api.sim import simulate
from tritflow.data import Dataset
from tritflow_hw.frames import trial_frames
from tritflow_sim import harness, icarus
from tritflow_sim.cocotb_runner import check_streams
from tritflow_sim.traffic import SimulationError, Traffic

NETWORK = create_tiny_network()
FRAMES = trial_frames(NETWORK, 64)
LOCATION = r"frame \d+, pixel \(\d+, \d+\), channel \d+: the RTL gives .*, at cycle \d+"
ARITHMETIC = "*layer1*_arithmetic.sv"

# The file, a pattern, its replacement, and the expected error message.
FAULTS = {
    "wrong weight": (ARITHMETIC, r"\.b\(x\d+\)", ".b(8'd0)", f"layer 'conv1', {LOCATION}"),
    "flipped sign": (ARITHMETIC, r"\.invert\(", ".invert(~", f"layer 'conv1', {LOCATION}"),
    "bias off by one": (
        "*layer3*_arithmetic.sv",
        r"\.a\((offset\d+|\d+'d\d+)\)",
        r".a(\1 + 1'b1)",
        f"layer 'dense3', {LOCATION}",
    ),
    "narrow accumulator": (
        "tritflow_accumulator.sv",
        r"sum \+ operand",
        "SUM_WIDTH'(8'(sum + operand))",
        f"layer '(sumpool2|dense3)', {LOCATION}",
    ),
    "dropped stall": (
        "tritflow_output_port.sv",
        r"!m_axis_tvalid \|\| m_axis_tready",
        "1'b1",
        r"a stalled output beat changed, at cycle \d+",
    ),
}
CONTROL_FAULTS = {
    "no credits": ("tritflow_input_port.sv", r"&& !full_d", "", ""),
    "TLAST lost": ("tritflow_output_port.sv", r"&& last_in_batch", "&& 1'b0", "TLAST"),
    "truncated frame kept": (
        "tritflow_input_port.sv",
        r"frame_status_dropped <= ",
        r"\g<0>1'b0 && ",
        "",
    ),
    "missing reset": ("tritflow_counter.sv", r"if \(rst \|\| ", "if (", ""),
    "deadlock": ("tritflow_output_port.sv", r"frame_retired <= ", r"\g<0>1'b0 && ", "deadlock"),
}
ALL_FAULTS = FAULTS | CONTROL_FAULTS


def compile_with_fault(directory, file, pattern, replacement):
    build = compile_model(NETWORK, directory, cycles_per_frame=12)
    (source,) = (source for source in build.sources if source.match(file))
    text, edits = re.subn(pattern, replacement, source.read_text(), count=1)
    assert edits, f"{source.name} has no {pattern}"
    source.write_text(text)
    return build


@pytest.mark.parametrize(  # A flipped sign is located as a wrong weight is.
    "fault",
    [pytest.param(fault, marks=[pytest.mark.slow] * (fault == "flipped sign")) for fault in FAULTS],
)
def test_simulate_locates_the_fault_and_writes_a_waveform(tmp_path, fault):
    *edit, message = FAULTS[fault]
    with pytest.raises(SimulationError, match=message + r"; see .*mismatch\.vcd") as caught:
        simulate(compile_with_fault(tmp_path, *edit))
    waveform = (tmp_path / "mismatch.vcd").read_text()
    assert "$scope module layer1_conv1" in waveform
    assert int(re.findall(r"^#(\d+)", waveform, re.M)[-1]) >= caught.value.cycle * 10_000
    assert json.loads((tmp_path / "sim.json").read_text())["passed"] is False


@pytest.mark.parametrize("fault", ALL_FAULTS)
def test_icarus_detects_the_fault(tmp_path, fault):
    *edit, message = ALL_FAULTS[fault]
    with pytest.raises(SimulationError, match=message or None):
        icarus.check_frames(
            compile_with_fault(tmp_path, *edit), NETWORK, FRAMES[:32], Traffic.rough()
        )


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["wrong weight", "dropped stall", "missing reset", "deadlock"])
def test_icarus_testbench_detects_the_fault_on_verilator(tmp_path, fault):
    *edit, message = ALL_FAULTS[fault]
    build = compile_with_fault(tmp_path, *edit)
    with pytest.raises(SimulationError, match=message or None):
        check_frames_on_verilator(build, NETWORK, FRAMES[:32], Traffic.rough())


@pytest.mark.parametrize("fault", ALL_FAULTS)
def test_harness_detects_the_fault(tmp_path, fault):
    build = compile_with_fault(tmp_path, *ALL_FAULTS[fault][:3])
    try:
        logits = harness.run_frames(build, FRAMES, Traffic.rough(), quick=True).logits
    except SimulationError:
        return
    assert (logits != NETWORK.run(FRAMES)).any()


@pytest.mark.parametrize(
    "testbench", ["icarus", "harness", "cocotb", pytest.param("verilator", marks=pytest.mark.slow)]
)
def test_every_testbench_reports_a_fifo_overflow(tmp_path, testbench):
    """Only the check's capacity is reduced, so that the data stays right."""
    network = create_residual_block()
    build = compile_model(network, tmp_path)
    source = tmp_path / "rtl" / "tritflow_queue.sv"
    source.write_text(source.read_text().replace("CAPACITY(DEPTH - 1)", "CAPACITY(2)"))
    frames = trial_frames(network, 2)
    run_testbench = {
        "icarus": partial(icarus.check_frames, build, network, frames),
        "verilator": partial(check_frames_on_verilator, build, network, frames),
        "harness": partial(harness.run_frames, build, frames, quick=True),
        "cocotb": partial(check_streams, build, network, frames, Traffic(), tmp_path / "a.vcd"),
    }[testbench]
    location = "" if testbench == "harness" else r" in layer\d_add\d\.queue1.*"
    with pytest.raises(SimulationError, match=rf"^FIFO overflow{location}, at cycle \d+"):
        run_testbench()


def test_fault_in_one_late_frame_is_traced_to_its_layer(tmp_path):
    """The harness finds the failing frame, and the cocotb testbench then runs that frame."""
    corrupt_one_beat = r"beat_q <= s_axis_tdata == {BYTES_PER_BEAT{8'd77}} ? '1 : s_axis_tdata"
    build = compile_with_fault(
        tmp_path, "tritflow_input_port.sv", r"beat_q <= s_axis_tdata", corrupt_one_beat
    )
    frames = FRAMES.copy()
    frames[41] = 77
    with pytest.raises(SimulationError, match=r"^layer 'conv0', frame 41, pixel \(0, 0\)"):
        simulate(build, Dataset(x=frames, y=np.zeros(len(frames), int), classes=("0",)))
