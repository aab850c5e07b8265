"""The steps of each make target, with their files in `build/`."""

from pathlib import Path
from typing import TYPE_CHECKING

import tritflow_hw
from tritflow.workflow.runner import Step, StepRunner, write_log
from tritflow.workflow.settings import DEFAULT_ARCH, SettingName, Settings
from tritflow_common.logs import get_logger

if TYPE_CHECKING:
    from tritflow_hw.target.board import Board

logger = get_logger(__name__)

BUILD_DIRECTORY = Path("build")
TRAINED_MODEL = BUILD_DIRECTORY / "model.onnx"
SUMMARY = BUILD_DIRECTORY / "summary.txt"
# The steps that follow training.
TARGET_STEPS = {
    "all": ("hls", "compile", "sim"),
    "train": (),
    "hls": ("hls", "compile"),
    "sim": ("compile", "sim"),
    "synth": ("compile", "synth"),
    "report": ("compile", "report"),
    "bitstream": ("compile", "bitstream"),
    "flash": ("compile", "flash"),
}

_EXAMPLE_DATA = BUILD_DIRECTORY / "example.npz"
_EXAMPLE_RECORDING = BUILD_DIRECTORY / "recordings" / "simulated_P01.wav"
_DETECTOR = BUILD_DIRECTORY / "detector"
_HLS = BUILD_DIRECTORY / "hls"
_RTL = BUILD_DIRECTORY / "rtl"
_MODEL_COPY = "network.onnx"  # The integer model that `compile` and `hls` store.
_HOLDOUT_FRACTION = 0.2
# Few cycles to simulate: only the windows that `predict` uses, and a fast classifier.
_DETECTOR_OPTIONS = ("--step=1.44", "--cycles-per-frame=250000")


def update_target(runner: StepRunner, target: str, *, training_requested: bool) -> None:
    """Run the steps of `target` that are out of date, training first if that is needed."""
    settings, step_names = runner.settings, TARGET_STEPS[target]
    if not settings["MODEL"] and (training_requested or _is_model_managed(runner)):
        _update_model(runner)
    data = _find_test_data(runner) if {"hls", "sim", "report"} & set(step_names) else []
    if target == "flash" and _find_open_bitstream(settings):
        step_names = (*TARGET_STEPS["bitstream"], "flash")
    for name in step_names:
        runner.update(_define_step(name, settings, data))
    if target == "all":
        hls, sim, design = (
            _get_log_path(name).read_text(encoding="utf-8") for name in ("hls", "sim", "compile")
        )
        summary = f"\nSummary\n{hls}{sim}{design.splitlines()[-1]}\n"
        if _is_trained_on_example(runner):
            summary += _run_example_detector(runner)
        if not SUMMARY.exists() or SUMMARY.read_text(encoding="utf-8") != summary:
            write_log(SUMMARY, summary)


def needs_host(settings: Settings) -> bool:
    """Return whether the board is flashed through ssh."""
    return _load_board(settings).platform == "pynq"


def _find_open_bitstream(settings: Settings) -> list[Path]:
    """Return the path of the bitstream, if open tools build it."""
    from tritflow_hw.toolchain.open_flows import find_open_flow

    flow = find_open_flow(_load_board(settings).device)
    return [_RTL / flow.bitstream] if flow else []


def _load_board(settings: Settings) -> Board:
    from tritflow_hw.target.board import DEFAULT_BOARD, load_board  # Most targets need no board.

    return load_board(settings["BOARD"] or DEFAULT_BOARD)


def _is_model_managed(runner: StepRunner) -> bool:
    """Return whether make may train unasked: there is no model, or it has its own one's inputs."""
    if not TRAINED_MODEL.exists():
        return True
    data, arch = runner.settings["DATA"], runner.settings["ARCH"]
    sources = [data, arch] if arch.endswith(".toml") else [data]
    has_sources = all(Path(source).exists() for source in sources if source)
    return has_sources and runner.is_output_of("train", TRAINED_MODEL)


def _update_model(runner: StepRunner) -> None:
    settings = runner.settings
    data = Path(settings["DATA"]) if settings["DATA"] else _provide_example_data(runner)
    arch = settings["ARCH"] or DEFAULT_ARCH
    options = [f"--holdout={_HOLDOUT_FRACTION}", f"--arch={arch}"]
    runner.update(
        Step(
            arguments=["train", _format_path(data), "-o", TRAINED_MODEL],
            options=options + _format_option("--requant", settings["REQUANT"]),
            inputs=[data, *_find_file(arch)],
            outputs=[TRAINED_MODEL],
        )
    )


def _provide_example_data(runner: StepRunner) -> Path:
    if not _EXAMPLE_DATA.exists():
        runner.update(Step(arguments=["dataset", "-o", _EXAMPLE_DATA], outputs=[_EXAMPLE_DATA]))
    return _EXAMPLE_DATA


def _is_trained_on_example(runner: StepRunner) -> bool:
    """An earlier release's example is no step's output, and its frames cannot stream."""
    return (
        not (runner.settings["MODEL"] or runner.settings["DATA"])
        and runner.is_output_of("dataset", _EXAMPLE_DATA)
        and runner.is_output_of("train", TRAINED_MODEL)
    )


def _run_example_detector(runner: StepRunner) -> str:
    """Stream a new person's samples through the RTL, and return the timeline for the summary."""
    recording, log = _EXAMPLE_RECORDING, _get_log_path("predict")
    track, design = recording.with_suffix(".txt"), [_DETECTOR / "manifest.json", _DETECTOR / "rtl"]
    for step in (
        Step(
            arguments=["example", "-o", recording.parent],
            options=["--people=1", "--repetitions=1"],
            outputs=[recording, track],
        ),
        Step(
            alias="detector",
            arguments=["compile", TRAINED_MODEL, "-o", _DETECTOR],
            options=["--input=samples", *_DETECTOR_OPTIONS],
            inputs=[TRAINED_MODEL, Path(tritflow_hw.__file__).parent],
            outputs=[_DETECTOR / "manifest.json", _DETECTOR / _MODEL_COPY],
        ),
        Step(arguments=["predict", _DETECTOR, recording], inputs=[*design, recording], log=log),
    ):
        runner.update(step)
    from tritflow.runtime.interval_files import read_interval_file  # It imports NumPy.

    events = [row.interval for row in read_interval_file(track)]
    expected = ", ".join(f"{event.label} at {event.start:.0f} s" for event in events)
    timeline = log.read_text(encoding="utf-8").replace(str(recording), "")
    return f"\nSimulated I/Q with {expected},\nthrough the RTL in {_DETECTOR}:\n{timeline}"


def _find_test_data(runner: StepRunner) -> list[Path]:
    """Return the data set to check on, or nothing for random and extreme frames."""
    settings = runner.settings
    names: list[SettingName] = ["MODEL_DATA"] if settings["MODEL"] else ["TEST_DATA", "DATA"]
    if data := next((settings[name] for name in names if settings[name]), None):
        if Path(data).exists():
            return [Path(data)]
        logger.warning(f"The remembered DATA={data} is missing; using random frames")
    elif not settings["MODEL"] and runner.is_output_of("train", TRAINED_MODEL):
        return [_provide_example_data(runner)]
    return []


def _define_step(name: str, settings: Settings, data: list[Path]) -> Step:
    model = Path(settings["MODEL"] or TRAINED_MODEL)
    model_options = _format_option("--board", settings["BOARD"])
    model_options += _format_option("--input-type", settings["INPUT_TYPE"])
    generator_inputs = [model, Path(tritflow_hw.__file__).parent, *_find_file(settings["BOARD"])]
    design = [_RTL / "manifest.json", _RTL / _MODEL_COPY, _RTL / "rtl"]
    log = _get_log_path(name)
    match name:
        case "hls":
            return Step(
                arguments=[name, *map(_format_path, [model, *data]), "-o", _HLS],
                options=model_options,
                inputs=[*generator_inputs, *data],
                outputs=[_HLS / "hls.json", _HLS / _MODEL_COPY],
                log=log,
            )
        case "compile":
            return Step(
                arguments=[name, _format_path(model), "-o", _RTL],
                options=model_options + _format_option("--cycles-per-frame", settings["CYCLES"]),
                inputs=generator_inputs,
                outputs=[_RTL / "manifest.json", _RTL / _MODEL_COPY],
                log=log,
            )
        case "sim" | "synth":
            frames = data if name == "sim" else []
            return Step(
                arguments=[name, _RTL, *map(_format_path, frames)],
                inputs=[*design, *frames],
                outputs=[_RTL / f"{name}.json"],
                log=log,
            )
        case "report":
            report = BUILD_DIRECTORY / "report.html"
            results = [*sorted(_RTL.glob("*.json")), _HLS / "hls.json", _HLS / _MODEL_COPY]
            return Step(
                arguments=[name, _RTL, *map(_format_path, data), "-o", report],
                inputs=design + results + data,
                outputs=[report],
            )
        case "bitstream":
            bitstreams = _find_open_bitstream(settings)
            return Step(
                arguments=[name, _RTL],
                inputs=[
                    *design,
                    _RTL / "board.toml",
                    _RTL / "platform",
                    *_RTL.glob("constraints.*"),
                ],
                outputs=bitstreams and [*bitstreams, _RTL / "bitstream.json"],
            )
        case _:
            host = settings["HOST"] if needs_host(settings) else ""
            return Step(arguments=[name, _RTL], options=_format_option("--host", host))


def _get_log_path(step_name: str) -> Path:
    return BUILD_DIRECTORY / f"{step_name}.txt"


def _find_file(value: str) -> list[Path]:
    """ARCH and BOARD name either a preset or a file."""
    return [Path(value)] if Path(value).is_file() else []


def _format_option(option: str, value: str) -> list[str]:
    return [f"{option}={value}"] if value else []


def _format_path(path: Path) -> str:
    """Return `path` in a form that cannot be parsed as an option."""
    return f"./{path}" if str(path).startswith("-") else str(path)
