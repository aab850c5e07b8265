"""The `compile` and `explore` commands."""

import json
import os
import subprocess
import sys

import pytest

from random_networks import create_reference_like_network, create_tiny_network
from tritflow import compile_model
from tritflow.cli import main
from tritflow.modelfile import save_model

SMALL_CNN = create_reference_like_network(side=16, widths=(8, 12, 12))


@pytest.fixture
def model_path(tmp_path):
    save_model(SMALL_CNN, tmp_path / "model.onnx")
    return str(tmp_path / "model.onnx")


def read_files(directory):
    paths = (path for path in directory.rglob("*") if path.is_file())
    return {path.relative_to(directory): path.read_bytes() for path in paths}


def test_fps_and_clock_set_max_cycles_per_frame(model_path, tmp_path, capsys):
    options = ["--fps", "1e6", "--clock", "50"]
    assert main(["compile", model_path, "-o", str(tmp_path / "build"), *options]) == 0
    manifest = json.loads((tmp_path / "build" / "manifest.json").read_text())
    assert 25 < manifest["cycles_per_frame"] <= 50
    assert manifest["clock_mhz"] == 50
    stdout = capsys.readouterr().out
    assert all(layer.name in stdout for layer in SMALL_CNN.layers)


def test_processes_with_different_hash_seeds_generate_identical_rtl(model_path, tmp_path):
    program = "import sys, tritflow; tritflow.compile_model(*sys.argv[1:])"
    for seed in "12":
        command = [sys.executable, "-c", program, model_path, tmp_path / seed]
        subprocess.run(command, env=os.environ | {"PYTHONHASHSEED": seed}, check=True)
    first, second = (read_files(tmp_path / seed / "rtl") for seed in "12")
    assert len(first) > len(SMALL_CNN.layers)
    assert first == second
    assert len({(tmp_path / seed / "manifest.json").read_bytes() for seed in "12"}) == 1


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        (["--cycles-per-frame", "0"], "cycles_per_frame: expected"),
        (["--cycles-per-frame", "3"], "cannot meet 3 cycles"),
        (["--fps", "nan"], "fps: expected"),
        (["--fps", "1e12"], "cannot meet 0 cycles"),
        (["--fps", "1e-320"], "got inf"),
        (["--clock", "-1"], "clock_mhz: expected"),
        (["--max-dsp", "-1"], "max_dsp: expected at least 0"),
        (["--max-dsp", "4", "--from-hls", "project"], "max_dsp: expected none with from_hls"),
        (["--board", "basys"], "board: expected one of"),
    ],
)
def test_invalid_option_gives_one_error_and_keeps_the_previous_build(
    model_path, tmp_path, capsys, options, expected_message
):
    directory = tmp_path / "build"
    compile_model(create_tiny_network(), directory)
    expected_files = read_files(directory)
    assert main(["compile", model_path, "-o", str(directory), *options]) == 1
    [message] = capsys.readouterr().err.splitlines()
    assert expected_message in message
    assert read_files(directory) == expected_files


def test_explore_prints_and_plots_descending_area(model_path, tmp_path, capsys):
    plot_path, json_path = tmp_path / "curve.png", tmp_path / "curve.json"
    assert main(["explore", model_path, "-o", str(plot_path), "--json", str(json_path)]) == 0
    luts = [point["luts"] for point in json.loads(json_path.read_text())]
    assert len(luts) >= 4
    assert luts == sorted(luts, reverse=True)
    assert f"{luts[0]:,}" in capsys.readouterr().out
    assert plot_path.read_bytes().startswith(b"\x89PNG")
