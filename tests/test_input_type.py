"""Every command and API function that loads a third-party model takes its input type."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import tritflow
from random_networks import create_tiny_network
from tritflow.cli import main

WEIGHTS = np.array([[1, 0, -1], [0, 1, 1], [-1, 1, 0], [1, 1, -1]], np.float32)
FRAMES = np.array([[-8, 7, 0, 3], [1, -2, 5, -7]], np.float32)
COMMANDS = {
    "compile": "compile {} -o build",
    "explore": "explore {}",
    "hls": "hls {} -o hls --no-synth",
    "predict": "predict {} frames.npy --json",
    "evaluate": "evaluate {} data.npz",
}


@pytest.fixture(autouse=True)
def input_files(tmp_path, monkeypatch):
    """Write `raw.onnx`, which has no input quantiser, `own.onnx`, which has one, and data."""
    monkeypatch.chdir(tmp_path)
    constants = {"weights": WEIGHTS, "scale": 1, "zero_point": 0, "bits": 2}
    options = {"signed": 1, "narrow": 1, "rounding_mode": "ROUND"}
    domain = "qonnx.custom_op.general"
    graph = helper.make_graph(
        [
            helper.make_node("Quant", list(constants), ["quantised"], domain=domain, **options),
            helper.make_node("MatMul", ["input", "quantised"], ["output"]),
        ],
        "raw",
        [helper.make_tensor_value_info("input", TensorProto.FLOAT, [1, 4])],
        [helper.make_tensor_value_info("output", TensorProto.FLOAT, [1, 3])],
        [
            numpy_helper.from_array(np.asarray(constants[name], np.float32), name)
            for name in constants
        ],
    )
    onnx.save(helper.make_model(graph), "raw.onnx")
    tritflow.save_model(create_tiny_network(), "own.onnx")
    np.save("frames.npy", FRAMES)
    np.savez("data.npz", x=FRAMES[:, None], y=(FRAMES @ WEIGHTS).argmax(axis=1))


def run_command(name, model, *options):
    return main([*COMMANDS[name].format(model).split(), *options])


@pytest.mark.parametrize("name", COMMANDS)
def test_input_type_is_required_only_without_input_quantiser(name, capsys):
    assert run_command(name, "raw.onnx") == 1
    assert "--input-type" in capsys.readouterr().err
    assert run_command(name, "own.onnx", "--input-type", "INT4") == 1
    assert "input_type" in capsys.readouterr().err


def test_commands_use_declared_input_type(capsys):
    assert run_command("predict", "raw.onnx", "--input-type", "INT4") == 0
    logits = [json.loads(line)["logits"] for line in capsys.readouterr().out.splitlines()]
    assert logits == (FRAMES @ WEIGHTS).tolist()
    for name in "evaluate", "explore", "compile":
        assert run_command(name, "raw.onnx", "--input-type", "INT4") == 0
    assert "accuracy 100.00%" in capsys.readouterr().out
    manifest = json.loads(Path("build/manifest.json").read_text())
    assert (manifest["input_low"], manifest["input_high"]) == (-8, 7)
    assert tritflow.compile_model("raw.onnx", "api", input_type="INT4").manifest == manifest


@pytest.mark.slow
def test_make_passes_input_type_to_hls_and_compile():
    assert main(["make", "all", "MODEL=raw.onnx", "INPUT_TYPE=INT4"]) == 0


def test_input_type_is_rejected_with_network_or_build():
    network = tritflow.load_model("raw.onnx", input_type="INT4")
    build = tritflow.compile_model(network, "build")
    for target, kind in (network, "a Network"), (build, "a build"), ("build", "a build"):
        with pytest.raises(tritflow.TritflowError, match=f"input_type: expected none with {kind}"):
            tritflow.evaluate(target, "data.npz", input_type="INT4")
