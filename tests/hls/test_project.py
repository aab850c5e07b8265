import json
import os
import re
import subprocess

import numpy as np
import pytest

from random_networks import (
    POINT,
    SAME_3X3,
    SIGNED_BYTES,
    ChainFactory,
    create_edge_case_networks,
    create_random_network,
    create_tiny_network,
    requantiser,
    thresholds,
)
from tritflow.api import hls
from tritflow.cli import main
from tritflow.modelfile import load_model, save_model
from tritflow_common.errors import TritflowError
from tritflow_hw.frames import trial_frames
from tritflow_hw.hls.project import write_project
from tritflow_hw.target.board import load_board
from tritflow_ir.ops import Window
from tritflow_ir.quantiser import ROUNDERS


def create_all_features_network():
    """Return one network, as each costs a g++ run. The output is a feature map, hiding no error."""
    wide = requantiser(signed=True, multiplier_bits=24, general=True)
    chain = ChainFactory(0, (13, 12, 2), SIGNED_BYTES).conv(3, SAME_3X3, wide, pad_value=-7)
    chain.conv(4, Window((1, 2), (2, 1)), thresholds(15, -2))
    chain.depthwise(Window((1, 3), padding=(0, 1, 0, 1)), requantiser(general=True))
    chain.max_pool(Window((2, 3), (1, 2), (1, 1, 0, 2)))
    chain.sum_pool(Window((3, 2), (2, 1), (2, 0, 1, 1)), requantiser(general=True), pad_value=5)
    for rounding in ROUNDERS:
        chain.conv(
            5, POINT, requantiser(signed=True, rounding=rounding, multiplier_bits=1, general=True)
        )
    return chain.network()


def create_wide_dense_network():
    chain = ChainFactory(0, (12, 12, 3)).dense(11, requantiser(general=True)).conv(5, POINT)
    return chain.dense(4).network()


@pytest.fixture
def stub_c_simulation(monkeypatch):
    """Skips g++, for tests of the steps around the C simulation."""
    monkeypatch.setattr(
        hls, "run_c_simulation", lambda directory, network, frames: network.run(frames)
    )


def test_hls_command_checks_every_frame_of_a_dataset(tmp_path, capsys):
    network, directory = create_all_features_network(), tmp_path / 'a "b" $c'
    frames = trial_frames(network, 50, seed=3)
    assert len(np.unique(network.run(frames), axis=0)) > 40
    save_model(network, tmp_path / "m.onnx")
    np.savez(tmp_path / "d.npz", x=frames, y=np.arange(50) % 2)
    arguments = [tmp_path / "m.onnx", tmp_path / "d.npz", "-o", directory, "--no-synth"]
    assert main(["hls", *map(str, arguments)]) == 0
    assert "all 50 frames" in capsys.readouterr().out
    assert json.loads((directory / "hls.json").read_text())["frames"] == 50
    assert load_model(directory / "network.onnx") == network


def test_c_simulation_detects_wrong_weight(tmp_path, monkeypatch):
    def write_faulty_project(network, directory, board):
        write_project(network, directory, board)
        weights = min(directory.glob("firmware/weights/w*.txt"))
        weights.write_text(weights.read_text().replace("-1", "1", 1))

    monkeypatch.setattr("tritflow_hw.hls.project.write_project", write_faulty_project)
    with pytest.raises(TritflowError, match=r"differs from the integer model.*frame \d+, logit"):
        hls.write_hls(create_wide_dense_network(), tmp_path / "hls")
    assert not (tmp_path / "hls").exists()


SLOW_NETWORKS = create_edge_case_networks() | {
    f"random{seed}": create_random_network(seed) for seed in range(12)
}


@pytest.mark.parametrize(
    "network",
    [
        create_wide_dense_network(),
        *(
            pytest.param(network, id=name, marks=pytest.mark.slow)
            for name, network in SLOW_NETWORKS.items()
        ),
    ],
)
def test_c_simulation_equals_integer_model(network, tmp_path):
    write_project(network, tmp_path, load_board("pynq-z2"))
    frames = trial_frames(network, 40)
    assert np.array_equal(hls.run_c_simulation(tmp_path, network, frames), network.run(frames))


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(6))
def test_c_simulation_matches_brevitas_networks(seed, tmp_path):
    from brevitas_networks import create_random_module, export

    path = export(*create_random_module(seed), tmp_path / "m.onnx")
    assert hls.write_hls(path, tmp_path / "hls", synthesise=False).frames


@pytest.mark.slow
def test_build_script_of_the_project_builds_a_library(tmp_path):
    write_project(create_tiny_network(), tmp_path, load_board("pynq-z2"))
    subprocess.run(["bash", "build_lib.sh"], cwd=tmp_path, check=True)
    assert any(tmp_path.glob("firmware/*.so"))


def test_project_uses_streams_ternary_products_and_narrow_types(tmp_path):
    write_project(create_tiny_network(), tmp_path, load_board("pynq-z2"))
    top, parameters, types, script = (
        (tmp_path / name).read_text()
        for name in (
            "firmware/tritflow_hls.cpp",
            "firmware/parameters.h",
            "firmware/defines.h",
            "build_prj.tcl",
        )
    )
    assert set(re.findall(r"nnet::product::(\w+)", parameters)) == {"weight_ternary"}
    assert max(map(int, re.findall(r"depth=(\d+)", top))) <= 16
    assert max(map(int, re.findall(r"array<ap_u?int<(\d+)>", types))) <= 13
    assert script.index("config_rtl -reset state") < script.index("csynth_design")
    assert "xc7z020" in (tmp_path / "project.tcl").read_text()
    assert not any(str(tmp_path) in file.read_text() for file in tmp_path.glob("*.*"))


def get_stream_widths(directory):
    """Return the bit width of every stream element type in a project's `defines.h`."""
    definitions = (directory / "firmware/defines.h").read_text()
    types = re.findall(r"array<ap_u?int<(\d+)>, *(\d+)\*1>", definitions)
    assert len(types) == definitions.count("nnet::array")
    return [int(value_bits) * int(lane_count) for value_bits, lane_count in types]


def test_wide_streams_are_split_exactly(tmp_path):
    """Splits the input, both activations, a prime channel count, a repack and the output."""
    chain = ChainFactory(0, (1, 2, 520)).dense(3, requantiser(general=True))
    chain.dense(600, requantiser(general=True)).dense(3, requantiser(general=True))
    chain.dense(521, thresholds(3, -1)).conv(3, POINT, requantiser(general=True))
    network = chain.dense(514).network()
    write_project(network, tmp_path, load_board("pynq-z2"))
    assert max(get_stream_widths(tmp_path)) <= 4096
    frames = trial_frames(network, 20)
    expected = network.run(frames)
    assert len(np.unique(expected, axis=0)) > 10
    assert np.array_equal(hls.run_c_simulation(tmp_path, network, frames), expected)


def test_stream_at_the_width_limit_is_not_split(tmp_path):
    network = ChainFactory(0, (2, 2, 512)).conv(2, POINT).network()
    write_project(network, tmp_path, load_board("pynq-z2"))
    assert max(get_stream_widths(tmp_path)) == 4096


@pytest.mark.parametrize(
    ("chain", "layer_index"),
    [
        (ChainFactory(0, (3, 3, 1)).conv(2, POINT).conv(600, SAME_3X3, requantiser()).dense(2), 1),
        (ChainFactory(0, (2, 2, 513)).conv(2, POINT), 0),
        (ChainFactory(0, (2, 2, 512)).sum_pool(Window((2, 2))).dense(2), 0),
        (ChainFactory(0, (2, 2, 1)).dense(600).conv(2, POINT), 1),
    ],
    ids=["convolution-output", "convolution-input", "pool-output", "repacked-input"],
)
def test_wide_stream_that_cannot_be_split_is_rejected(tmp_path, chain, layer_index):
    network = chain.network()
    with pytest.raises(TritflowError, match=f"'{network.layers[layer_index].name}'.*4,096 bits"):
        hls.write_hls(network, tmp_path / "hls")
    assert not (tmp_path / "hls").exists()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["TFC_1W1A", "TFC_2W2A", "CNV_1W1A", "CNV_2W2A"])
def test_zoo_model_gets_a_project_within_the_stream_limit(shared, tmp_path, name):
    network = load_model(shared / f"models/zoo/{name}.onnx")
    write_project(network, tmp_path, load_board("pynq-z2"))
    assert max(get_stream_widths(tmp_path)) <= 4096
    frames = trial_frames(network, 2)
    assert np.array_equal(hls.run_c_simulation(tmp_path, network, frames), network.run(frames))


def install_vitis_stub(directory, monkeypatch, body):
    (directory / "vitis-run").write_text(f"#!/bin/sh\n{body}\n")
    (directory / "vitis-run").chmod(0o755)
    monkeypatch.setenv("PATH", f"{directory}{os.pathsep}{os.environ['PATH']}")


def test_vitis_runs_when_on_path(tmp_path, monkeypatch, stub_c_simulation):
    rtl = "tritflow_hls_prj/solution1/syn/verilog"
    install_vitis_stub(
        tmp_path, monkeypatch, f'test -f "$4" && mkdir -p {rtl} && touch {rtl}/top.v'
    )
    assert hls.write_hls(create_tiny_network(), tmp_path / "hls").synthesised
    assert (tmp_path / "hls" / rtl / "top.v").exists()
    assert not hls.write_hls(create_tiny_network(1), tmp_path / "hls", synthesise=False).synthesised
    assert not (tmp_path / "hls" / rtl / "top.v").exists()


def test_vitis_failure_keeps_previous_project(tmp_path, monkeypatch, stub_c_simulation):
    install_vitis_stub(tmp_path, monkeypatch, "echo 'ERROR: no licence'; exit 1")
    hls.write_hls(create_tiny_network(), tmp_path / "hls", synthesise=False)
    with pytest.raises(TritflowError, match="no licence"):
        hls.write_hls(create_tiny_network(1), tmp_path / "hls")
    assert load_model(tmp_path / "hls/network.onnx") == create_tiny_network()
