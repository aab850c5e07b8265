"""Which steps each make target runs, with a stub in place of the commands."""

import json
import os
import platform
import shutil
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from random_networks import create_tiny_network
from tritflow import TritflowError, make_target, save_model
from tritflow.cli import main
from tritflow.workflow.variables import VARIABLE_NAMES
from tritflow_hw.target.board import load_board

MAKEFILE = Path(__file__).parents[1] / "Makefile"
MODEL = Path("build/model.onnx")
LATER_TARGETS = ["hls", "sim", "synth", "report", "bitstream"]
EDGE_CASE_NAMES = ["my data; 'é' #1", 'a"b\\c', "cost$x $(shell touch z) $(", "-o", "a=b,c%:*"]


def get_step_name(arguments):
    return "detector" if "--input=samples" in arguments else arguments[0]


def write_stub_outputs(arguments):
    """Write the files that make tracks. Their contents follow from the command's inputs."""
    step = get_step_name(arguments)
    source = Path(arguments[1]).read_text() if Path(arguments[1]).is_file() else ""
    options = " ".join(word for word in arguments if word.startswith("--"))
    outputs = {
        "dataset": {"example.npz": "example"},
        "train": {"model.onnx": f"trained on {source} with {options}"},
        "hls": {"hls/hls.json": options, "hls/network.onnx": source},
        "compile": {
            "rtl/manifest.json": options,
            "rtl/network.onnx": source,
            "rtl/rtl/a.sv": source,
        },
        "example": {
            "recordings/simulated_P01.wav": "",
            "recordings/simulated_P01.txt": "5\t8\twaving\n",
        },
        "detector": {
            "detector/manifest.json": options,
            "detector/network.onnx": source,
            "detector/rtl/a.sv": source,
        },
        "sim": {"rtl/sim.json": str(arguments)},
        "synth": {"rtl/synth.json": ""},
        "bitstream": {"rtl/bitstream.json": "", "rtl/tritflow.bin": ""},
        "report": {"report.html": ""},
    }
    for name, text in outputs.get(step, {}).items():
        Path("build", name).parent.mkdir(parents=True, exist_ok=True)
        Path("build", name).write_text(text)
    return f"{step} passed\n"


def run_make(target="all", *, fail_in=None, error=TritflowError, **variables):
    """Return the arguments of each command that ran, by step name."""
    calls = {}

    def run_command(arguments):
        if arguments[0] == fail_in:
            raise error("injected fault")
        calls[get_step_name(arguments)] = arguments[1:]
        return write_stub_outputs(arguments)

    assert make_target(target, variables, run_command=run_command) == list(calls)
    return calls


def read_archived_models():
    return {path.read_text() for path in Path("build/models").iterdir()}


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in (*VARIABLE_NAMES, "MAKEFLAGS"):
        monkeypatch.delenv(name, raising=False)
    for name in ("radar.npz", "test.npz", "mine.onnx", "other.onnx", "arch.toml"):
        Path(name).write_text(name)


def test_second_make_runs_no_step():
    assert list(run_make()) == [
        "dataset",
        "train",
        "hls",
        "compile",
        "sim",
        "example",
        "detector",
        "predict",
    ]
    assert run_make() == {}
    summary = Path("build/summary.txt").read_text()
    assert summary == "\nSummary\nhls passed\nsim passed\ncompile passed\n" + (
        "\nSimulated I/Q with waving at 5 s,\nthrough the RTL in build/detector:\npredict passed\n"
    )


def test_only_a_model_of_this_release_s_example_runs_as_a_detector():
    assert "detector" not in run_make(DATA="radar.npz")
    Path("build/example.npz").write_text("from an earlier release")
    assert "detector" not in run_make(DATA="")


def test_changed_variable_reruns_only_dependent_steps():
    run_make()
    assert list(run_make(CYCLES=512)) == ["compile", "sim"]
    assert list(run_make(REQUANT="shift")) == [
        "train",
        "hls",
        "compile",
        "sim",
        "detector",
        "predict",
    ]
    assert run_make(CYCLES="")["compile"] == [str(MODEL), "-o", "build/rtl"]


@pytest.mark.parametrize(
    ("path", "expected"),
    [("radar.npz", "train"), ("arch.toml", "train"), ("build/rtl/rtl/a.sv", "sim")],
)
def test_changed_contents_rerun_step_but_timestamps_do_not(path, expected):
    run_make(DATA="radar.npz", ARCH="arch.toml")
    Path(path).touch()
    assert run_make(DATA=Path("radar.npz").absolute()) == {}
    Path(path).write_text("edited")
    os.utime(path, (0, 0))
    assert next(iter(run_make())) == expected


@pytest.mark.parametrize(
    ("path", "expected"),
    [("model.onnx", "train"), ("rtl/manifest.json", "compile"), ("sim.txt", "sim")],
)
def test_missing_output_reruns_step(path, expected):
    run_make(DATA="radar.npz")
    Path("build", path).unlink()
    assert list(run_make()) == [expected]


@pytest.mark.parametrize("name", EDGE_CASE_NAMES)
def test_data_directory_of_any_name_is_tracked(name):
    Path(name).mkdir()
    argument = run_make("train", DATA=name)["train"][0]
    assert Path(argument) == Path(name) and not argument.startswith("-")
    assert run_make("train") == {}
    Path(name, "new.png").touch()
    assert list(run_make("train")) == ["train"]


@pytest.mark.parametrize("target", ["hls", "sim"])
def test_checking_target_uses_data_as_test_set(target):
    run_make(DATA="radar.npz")
    calls = run_make(target, DATA="test.npz", ARCH="reference")
    assert list(calls) == [target] and "test.npz" in calls[target]
    assert "train" not in run_make() | run_make("synth", DATA="test.npz")
    calls = run_make(DATA="radar.npz")
    assert list(calls) == ["hls", "sim"] and "radar.npz" in calls["sim"]


@pytest.mark.parametrize("target", LATER_TARGETS)
def test_first_run_of_any_target_trains_on_data(target):
    assert run_make(target, DATA="radar.npz")["train"][0] == "radar.npz"


@pytest.mark.parametrize("target", ["all", *LATER_TARGETS])
@pytest.mark.parametrize("source", [{"DATA": "radar.npz", "ARCH": "x"}, {"MODEL": "mine.onnx"}])
def test_every_target_keeps_remembered_variables(source, target):
    run_make(**source, CYCLES=512, BOARD="zcu104")
    assert set(run_make(target)) <= {"synth", "report", "bitstream"}


def test_variables_of_later_steps_are_remembered_by_train():
    run_make("train", BOARD="zcu104", CYCLES=512, HOST="board")
    assert run_make("train") == {}
    calls = run_make("flash")
    assert calls["compile"][-2:] == ["--board=zcu104", "--cycles-per-frame=512"]
    assert calls["flash"] == ["build/rtl", "--host=board"]


@pytest.mark.parametrize(
    ("target", "step", "expected_model"),
    [("all", "train", "trained on radar"), ("sim", "sim", "mine.onnx")],
)
def test_given_data_is_used_despite_remembered_model(target, step, expected_model):
    assert list(run_make(MODEL="mine.onnx")) == ["hls", "compile", "sim"]
    assert "radar.npz" in run_make(target, DATA="radar.npz")[step]
    assert Path("build/rtl/network.onnx").read_text().startswith(expected_model)


def test_another_model_does_not_inherit_data():
    run_make(DATA="radar.npz")
    assert run_make("sim", MODEL="mine.onnx")["sim"] == ["build/rtl"]
    run_make("sim", DATA="test.npz")
    assert run_make("sim", MODEL="other.onnx")["sim"] == ["build/rtl"]


@pytest.mark.parametrize("variables", [{"MODEL": ""}, {"ARCH": "accurate"}])
def test_trained_model_survives_use_of_another(variables):
    run_make(DATA="radar.npz", ARCH="accurate")
    run_make(MODEL="other.onnx", DATA="test.npz")
    calls = run_make("sim", **variables)
    assert list(calls) == ["compile", "sim"]
    assert (calls["compile"][0], calls["sim"][-1]) == (str(MODEL), "radar.npz")


def test_retraining_archives_every_earlier_model():
    run_make(DATA="radar.npz")
    expected = set()
    for variables in ({"ARCH": "accurate"}, {"DATA": "test.npz"}, {"DATA": ""}):
        expected.add(MODEL.read_text())
        assert "train" in run_make(**variables)
    assert read_archived_models() == expected and len(expected) == 3


@pytest.mark.parametrize("has_state", [False, True])
@pytest.mark.parametrize("install", [shutil.copyfile, os.symlink])
def test_user_model_in_build_is_used_then_archived(install, has_state):
    Path("build").mkdir()
    if has_state:
        run_make()
        MODEL.unlink()
    install(Path("mine.onnx").absolute(), MODEL)
    assert list(run_make("train") | run_make()) == ["hls", "compile", "sim"]
    assert "train" in run_make(DATA="radar.npz")
    assert read_archived_models() == {"mine.onnx"} == {Path("mine.onnx").read_text()}


@pytest.mark.parametrize("target", ["all", "train", "sim"])
@pytest.mark.parametrize("data", [{}, {"DATA": "radar.npz"}])
def test_unchanged_arch_replaces_user_model_only(target, data):
    run_make(DATA="radar.npz")
    assert run_make(target, ARCH="reference", **data) == {}
    MODEL.write_text("mine")
    assert run_make(target, ARCH="reference", **data)["train"][0] == "radar.npz"
    assert read_archived_models() == {"mine"}


def test_model_compiled_into_build_by_user_is_archived():
    run_make()
    write_stub_outputs(["compile", "mine.onnx"])
    assert "compile" in run_make()
    assert read_archived_models() == {"mine.onnx"}


def test_build_directory_of_first_release_keeps_model_and_variables():
    Path("build").mkdir()
    MODEL.write_text("released")
    stored = {"DATA": "radar.npz", "ARCH": "reference", "MODEL": "", "BOARD": "zcu104"}
    for name, value in stored.items():
        Path(f"build/.{name}").write_text(f"{value}\n")
    calls = run_make()
    assert MODEL.read_text() == "released"
    assert "--board=zcu104" in calls["compile"] and "radar.npz" in calls["sim"]


def test_model_survives_removal_of_training_data():
    run_make(DATA="radar.npz")
    Path("radar.npz").unlink()
    calls = run_make()
    assert "train" not in calls and calls["sim"] == ["build/rtl"]


@pytest.mark.parametrize("error", [TritflowError, KeyboardInterrupt])
@pytest.mark.parametrize("step", ["train", "hls", "compile", "sim"])
def test_unfinished_step_runs_again(step, error):
    with pytest.raises(error):
        run_make(DATA="radar.npz", fail_in=step, error=error)
    assert next(iter(run_make(DATA="radar.npz"))) == step


def test_interrupted_first_run_resumes_without_variables():
    with pytest.raises(KeyboardInterrupt):
        run_make(DATA="radar.npz", fail_in="train", error=KeyboardInterrupt)
    assert run_make()["train"][0] == "radar.npz"


@pytest.mark.parametrize("error", [TritflowError, KeyboardInterrupt])
@pytest.mark.parametrize(("target", "expected"), [("train", []), ("sim", ["sim"])])
def test_variables_of_failed_run_are_not_remembered(target, expected, error):
    run_make(DATA="radar.npz")
    with pytest.raises(error):
        run_make(target, DATA="test.npz", fail_in=target, error=error)
    calls = run_make()
    assert list(calls) == expected and "test.npz" not in calls.get("sim", [])


@pytest.mark.parametrize(
    ("target", "variables", "message"),
    [
        ("all", {"DATA": "typo.npz"}, "DATA: typo.npz does not exist"),
        ("train", {"CYCLES": "fast"}, "CYCLES: expected a positive integer"),
        ("train", {"BOARD": "typo"}, "typo"),
        ("all", {"REQUANT": "typo"}, "REQUANT: expected dyadic or shift"),
        ("all", {"DTA": "radar.npz"}, "variable: expected one of"),
        ("train", {"MODEL": "mine.onnx"}, "replaces training"),
        ("sim", {"MODEL": "mine.onnx", "ARCH": "accurate"}, "replaces training"),
        ("sim", {"DATA": "test.npz", "ARCH": "accurate"}, "training set or the test set"),
        ("bitstream", {"DATA": "test.npz"}, "does not read DATA"),
        ("sim", {"INPUT_TYPE": "UINT8"}, "INPUT_TYPE: expected none without MODEL"),
        ("flash", {}, "HOST: expected"),
        ("clean", {}, "target: expected one of"),
    ],
)
def test_unusable_variable_is_rejected_and_changes_nothing(target, variables, message):
    run_make(DATA="radar.npz")
    with pytest.raises(TritflowError, match=message):
        run_make(target, **variables)
    assert run_make() == {}


@pytest.mark.parametrize("text", ["", "[]", '{"format_version": 1}', '{"format_version": 2}'])
def test_unreadable_state_is_rejected(text):
    run_make()
    Path("build/make.json").write_text(text)
    with pytest.raises(TritflowError, match=r"make\.json"):
        run_make()


def test_environment_is_used_unless_overridden(monkeypatch):
    for name, value in {"DATA": "radar.npz", "ARCH": "accurate", "HOST": "arm-board"}.items():
        monkeypatch.setenv(name, value)
    calls = run_make("flash")
    assert {"radar.npz", "--arch=accurate"} <= set(calls["train"])
    assert "--host=arm-board" in calls["flash"]
    assert run_make("train", DATA="test.npz")["train"][0] == "test.npz"


@pytest.mark.parametrize(
    ("arch", "host"),
    [("64", "x86_64-conda-linux-gnu"), ("x86_64", platform.node()), ("arm", "arm-linux-gnueabi")],
)
def test_environment_values_that_describe_the_machine_are_skipped(arch, host, monkeypatch):
    monkeypatch.setenv("ARCH", arch)
    monkeypatch.setenv("HOST", host)
    assert "--arch=reference" in run_make()["train"]
    with pytest.raises(TritflowError, match="HOST: expected"):
        run_make("flash")


def test_concurrent_runs_share_each_step():
    def run_slowly(arguments):
        time.sleep(0.02)
        return write_stub_outputs(arguments)

    with ThreadPoolExecutor() as pool:
        runs = pool.map(lambda name: make_target(name, run_command=run_slowly), ["hls", "sim"])
        steps = sorted(step for run in runs for step in run)
    assert steps == ["compile", "dataset", "hls", "sim", "train"]


@pytest.mark.parametrize("change", [{"MODEL": "other.onnx"}, {"MODEL": ""}, {"INPUT_TYPE": ""}])
def test_input_type_is_remembered_with_its_model(change):
    calls = run_make(MODEL="mine.onnx", INPUT_TYPE="INT4")
    assert "--input-type=INT4" in calls["hls"] and "--input-type=INT4" in calls["compile"]
    assert "--input-type=INT4" in run_make("sim", MODEL="mine.onnx", CYCLES=99)["compile"]
    assert "--input-type=INT4" not in run_make("sim", **change)["compile"]


def test_every_tracked_output_of_real_commands_exists():
    save_model(create_tiny_network(), "tiny.onnx")
    assert main(["make", "report", "MODEL=tiny.onnx"]) == 0
    for step in json.loads(Path("build/make.json").read_text())["steps"].values():
        assert all(map(os.path.isfile, step["outputs"])), step


def test_real_commands_run_from_cli_and_api(capsys):
    save_model(create_tiny_network(), "tiny.onnx")
    assert main(["make", "report", "MODEL=tiny.onnx"]) == 0
    assert Path("build/compile.txt").read_text() in capsys.readouterr().out
    Path("build/report.html").unlink()
    assert make_target("report") == ["report"]
    assert main(["make", "report"]) == 0
    assert "up to date" in capsys.readouterr().out


@pytest.mark.parametrize("name", EDGE_CASE_NAMES)
def test_makefile_passes_values_unchanged(name):
    stub = Path(".venv/bin/tritflow")
    stub.parent.mkdir(parents=True)
    stub.write_text(
        "#!/usr/bin/env python3\nimport json, os, sys\n"
        "print(json.dumps([*sys.argv[1:], os.environ['ARCH']]))\n"
    )
    stub.chmod(0o755)
    for path in ("pyproject.toml", "requirements.lock", ".venv/.ready"):
        Path(path).touch()
    command = ["make", "-sj4", "-f", MAKEFILE, "train", "sim", f"DATA={name}", "MODEL=", "HOST=$$"]
    output = subprocess.check_output(command, env=os.environ | {"ARCH": name}, text=True)
    assert list(map(json.loads, output.splitlines())) == [
        ["make", target, f"DATA={name}", "MODEL=", "HOST=$", name] for target in ("train", "sim")
    ]


def test_makefile_says_how_to_get_a_missing_python():
    for path in ("pyproject.toml", "requirements.lock"):
        Path(path).touch()
    Path(".python-version").write_text("3.0\n")
    result = subprocess.run(["make", "-f", MAKEFILE], capture_output=True, text=True)
    assert result.returncode != 0
    assert "Cannot run python3.0" in result.stderr
    assert "make PYTHON=" in result.stderr
    assert not Path(".venv").exists()


def test_flash_builds_a_stale_open_bitstream_and_needs_no_host():
    board = Path("own.toml")
    board.write_text(load_board("icebreaker").description)
    calls = run_make("flash", BOARD=board)
    assert list(calls)[-3:] == ["compile", "bitstream", "flash"]
    assert "--board=own.toml" in calls["compile"]
    assert run_make("bitstream") == {}
    assert run_make("flash", HOST="pynq") == {"flash": ["build/rtl"]}
    assert list(run_make("flash", CYCLES=99)) == ["compile", "bitstream", "flash"]
    board.write_text(board.read_text().replace("uart_tx = 9", "uart_tx = 4"))
    assert "compile" in run_make("bitstream")
