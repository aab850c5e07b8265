"""The adapter for Vitis HLS's RTL, against a stub module. Vitis itself never runs."""

import subprocess
from dataclasses import replace
from pathlib import Path

import jinja2
import numpy as np
import pytest

from random_networks import BIPOLAR, BYTES, POINT, SIGNED_BYTES, ChainFactory
from tritflow.api.compile import compile_model
from tritflow.api.emulate import emulate
from tritflow.cli import main
from tritflow_common.errors import TritflowError
from tritflow_hw.deploy import write_hls_core
from tritflow_hw.deploy.hls_project import read_hls_project
from tritflow_hw.frames import trial_frames
from tritflow_hw.target.board import DEFAULT_BOARD, load_board
from tritflow_hw.toolchain.discovery import find_tool
from tritflow_ir.ops import Dense
from tritflow_ir.quantiser import InputQuantiser
from tritflow_sim.harness import run_frames
from tritflow_sim.traffic import SimulationError, Traffic

STUB_TEMPLATE = jinja2.Template(Path(__file__).with_name("hls_stub.v.j2").read_text())


def create_dense_network(shape=(3, 4, 1), quantiser=BYTES):
    return ChainFactory(0, shape, quantiser).dense(3, bias=0).network()


def create_pointwise_network(quantiser=SIGNED_BYTES):
    """Return a network whose first logits precede the end of its input frame."""
    return ChainFactory(0, (2, 3, 3), quantiser).conv(2, POINT, bias=0).network()


def write_project(directory, network, *, out_bits=14, out_stride=16):
    """Write the files of a synthesised hls4ml project that the adapter reads."""
    lanes, output_count = network.input_shape.channels, len(network.layers[0].weights)
    (directory / "firmware").mkdir()
    (directory / "firmware/radar.h").write_text(
        "void radar(\n hls::stream<input_t> &frame,\n hls::stream<result_t> &layer2_out\n);"
    )
    logit = f"ap_fixed<{out_bits},{out_bits},AP_RND,AP_SAT,0>"
    pixel = "ap_int" if network.quantiser.signed else "ap_uint"
    pixel += f"<{8 * network.quantiser.integer_dtype.itemsize}>"
    (directory / "firmware/defines.h").write_text(
        f"typedef nnet::array<{pixel}, {lanes}*1> input_t;\n"
        f"typedef nnet::array<{logit}, {output_count}*1> result_t;"
    )
    return write_stub_verilog(directory, network, "radar", out_bits, out_stride)


def write_stub_verilog(directory, network, top, out_bits, out_stride):
    (layer,), (rows, columns, lanes) = network.layers, network.input_shape
    verilog, output_count = directory / f"{top}_prj/solution1/syn/verilog", len(layer.weights)
    verilog.mkdir(parents=True)
    in_bits = 8 * network.quantiser.integer_dtype.itemsize
    (verilog / f"{top}_rom.dat").write_text("".join(f"{w & 3:X}\n" for w in layer.weights.flat))
    (verilog / f"{top}.v").write_text(
        STUB_TEMPLATE.render(
            top=top,
            input="frame",
            output="layer2_out",
            in_bits=in_bits,
            in_width=in_bits * lanes,
            out_width=-(-output_count * out_stride // 8) * 8,
            lanes=lanes,
            rows=output_count,
            beats=rows * columns,
            group=rows * columns if isinstance(layer, Dense) else 1,
            signed=network.quantiser.signed,
            out_bits=out_bits,
            out_stride=out_stride,
        )
    )
    return directory


@pytest.fixture(scope="module")
def hls_build(tmp_path_factory):
    """A build from the real project files of `tritflow hls`, with the stub as their RTL."""
    from tritflow_hw.hls import project

    directory = tmp_path_factory.mktemp("hls")
    project.write_project(create_dense_network(), directory, load_board(DEFAULT_BOARD))
    write_stub_verilog(
        directory, create_dense_network(), project.PROJECT_NAME, out_bits=16, out_stride=16
    )
    return compile_model(
        create_dense_network(), tmp_path_factory.mktemp("build"), from_hls=directory
    )


@pytest.mark.parametrize(
    ("network", "packing"),
    [
        (create_dense_network(), {}),
        (create_pointwise_network(), {"out_bits": 11, "out_stride": 11}),
        (
            replace(
                create_pointwise_network(InputQuantiser(low=-512, high=511)),
                channels_first_output=True,
            ),
            {},
        ),
    ],
    ids=["padded", "packed", "two bytes, channels first"],
)
def test_adapter_meets_port_contract(tmp_path, network, packing):
    project = write_project(tmp_path, network, **packing)
    build = compile_model(network, tmp_path / "build", from_hls=project)
    frames = trial_frames(network, 12)
    baseline = run_frames(build, frames, quick=True)
    assert np.array_equal(baseline.logits, network.run(frames))
    assert baseline.cycles_per_frame == build.manifest["cycles_per_frame"]
    assert baseline.latency_cycles == build.manifest["latency_cycles"]
    assert np.array_equal(run_frames(build, frames[:1], quick=True).logits, baseline.logits[:1])
    for seed in range(40):  # Idle cycles, stalls, batches, a mid-frame TLAST and a reset.
        result = run_frames(build, frames, Traffic.rough(seed), quick=True)
        assert np.array_equal(result.logits, baseline.logits)


@pytest.mark.parametrize(
    "quantiser", [InputQuantiser(low=0, high=15), InputQuantiser(low=-7, high=7), BIPOLAR]
)
def test_adapter_saturates_bytes_outside_the_quantiser_range(tmp_path, quantiser):
    network = create_dense_network(quantiser=quantiser)
    build = compile_model(network, tmp_path / "build", from_hls=write_project(tmp_path, network))
    frames = np.resize(np.arange(256, dtype=np.uint8), (22, *network.input_shape))
    frames = frames.view(np.int8) if quantiser.signed else frames
    assert np.array_equal(run_frames(build, frames, quick=True).logits, network.run(frames))


def test_stub_withholds_last_logits_while_ap_start_is_tied_high(tmp_path):
    network = create_pointwise_network()
    build = compile_model(network, tmp_path / "build", from_hls=write_project(tmp_path, network))
    (adapter,) = (source for source in build.sources if source.name.endswith("_core.sv"))
    adapter.write_text(adapter.read_text().replace(".ap_start(ap_start)", ".ap_start(1'b1)"))
    with pytest.raises(SimulationError, match=r"deadlock.* received 94 of 96"):
        run_frames(build, trial_frames(network, 8), quick=True)


def test_sim_and_driver_accept_hls_build(hls_build, capfd):
    assert main(["sim", str(hls_build.folder)]) == 0
    emulate(hls_build)
    assert "Self-test passed" in capfd.readouterr().out


def test_adapter_is_lint_clean(hls_build):
    command = [find_tool("verilator"), "--lint-only", "-Wall", "-Wno-fatal", *hls_build.sources]
    report = subprocess.run(command, capture_output=True, text=True)
    assert report.returncode == 0
    warnings = [line for line in report.stderr.splitlines() if line.startswith("%Warning")]
    assert [line for line in warnings if "tritflow_hls.v" not in line] == []


def test_estimates_come_from_vitis_report(tmp_path):
    report = write_project(tmp_path, create_dense_network()) / "radar_prj/solution1/syn/report"
    report.mkdir()
    (report / "radar_csynth.xml").write_text(
        "<profile><PerformanceEstimates><SummaryOfOverallLatency>"
        "<Worst-caseLatency>undef</Worst-caseLatency><Interval-max>77</Interval-max>"
        "</SummaryOfOverallLatency></PerformanceEstimates><AreaEstimates>"
        "<Resources><BRAM_18K>2</BRAM_18K><DSP>3</DSP><LUT>900</LUT></Resources>"
        "<AvailableResources><LUT>53200</LUT></AvailableResources></AreaEstimates></profile>"
    )
    cell_costs = load_board(DEFAULT_BOARD).device.family.cost_model.cells
    core = write_hls_core(tmp_path, create_dense_network(), cell_costs, tmp_path / "build")
    assert core.cycles_per_frame == 77
    assert core.estimate.to_dict() == {"luts": 900, "dsps": 3, "bram18s": 2}


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("radar.v", "module radar (", "module other (", "no module 'radar'"),
        ("radar.v", "frame_TDATA", "frame_V", "io_stream project"),
        ("radar.v", "output  [47:0]", "output  [31:0]", "32 bits for 3 values of 14"),
        ("radar.v", "radar_rom.dat", "lost.dat", "lost.dat is missing"),
        ("defines.h", "<14,14", "<14,6", "not a stream of integers"),
    ],
)
def test_unsupported_project_is_rejected(tmp_path, file, old, new, message):
    (path,) = write_project(tmp_path, create_dense_network()).rglob(file)
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(TritflowError, match=message):
        read_hls_project(tmp_path)


def test_unsynthesised_or_mismatched_project_is_rejected(tmp_path):
    with pytest.raises(TritflowError, match="run `tritflow hls` where Vitis HLS is on PATH"):
        compile_model(create_dense_network(), tmp_path / "build", from_hls=tmp_path)
    write_project(tmp_path, create_dense_network())
    other = ChainFactory(1, (3, 4, 1)).dense(3, bias=0).network()
    for network in other, ChainFactory(0, (3, 4, 1)).dense(4).network():
        with pytest.raises(TritflowError):
            compile_model(network, tmp_path / "build", from_hls=tmp_path)
    assert not (tmp_path / "build" / "manifest.json").exists()
