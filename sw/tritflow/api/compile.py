"""Compiling a model to a build directory, and exploring the rates that it can be compiled for."""

import math
from collections.abc import Mapping
from numbers import Real
from pathlib import Path
from typing import Any

from tritflow.api.arguments import resolve_network
from tritflow.driver_files import create_self_test, write_driver_files
from tritflow.modelfile import save_model
from tritflow_common.errors import TritflowError
from tritflow_common.files import PathLike, atomic_directory, write_json
from tritflow_common.logs import get_logger
from tritflow_common.progress import Progress
from tritflow_hw.backends.base import CompileRequest, SimulationResult
from tritflow_hw.backends.dataflow.design import Design
from tritflow_hw.backends.registry import select_backend
from tritflow_hw.backends.selection import AnyDesign, DesignSelector
from tritflow_hw.build import MANIFEST, MODEL, Build
from tritflow_hw.deploy import write_board_files
from tritflow_hw.engine_parameters import EngineParameters
from tritflow_hw.front_end.sample_input import SampleInput
from tritflow_hw.manifest import Manifest
from tritflow_hw.packaging.core_files import write_core_files
from tritflow_hw.packaging.stamping import require_module_prefix, stamp_sources
from tritflow_hw.platform.standalone import write_platform
from tritflow_hw.target.board import DEFAULT_BOARD, Board, load_board
from tritflow_ir.detector_ports import pack_samples
from tritflow_ir.network import Network
from tritflow_ir.types import Integers
from tritflow_sim.stimulus import pack_frames

logger = get_logger(__name__)


def compile_model(
    model: PathLike | Network,
    output: PathLike,
    *,
    cycles_per_frame: float | None = None,
    fps: float | None = None,
    clock_mhz: float | None = None,
    max_dsp: int | None = None,
    fastest: bool = False,
    board: PathLike = DEFAULT_BOARD,
    from_hls: PathLike | None = None,
    input_type: str | None = None,
    architecture: str = "auto",
    loadable: bool = False,
    engine: Build | PathLike | None = None,
    input: str = "frames",
    rate: float | None = None,
    step: float | None = None,
    name: str = "tritflow",
    input_bytes: int | None = None,
) -> Build:
    """Write the smallest accelerator that meets a rate, with everything its board needs.

    The rate is at most `cycles_per_frame`, at least `fps` at `clock_mhz`, or the `fastest` that
    fits `board`. With none of them it is one input pixel per cycle, or as near to that as fits
    half of the board. `from_hls` wraps the RTL that Vitis generated from an hls4ml project instead.
    `input_type` is that of `load_model`.

    `architecture` is "dataflow", "sequential", or "auto" for the smaller. The weights of a
    `loadable` build can be replaced at run time, by those of a build whose `engine` is that build.

    With `input="samples"` the build takes ADC samples at `rate` Hz (for FMCW, chirps), and gives a
    result every `step` seconds. It is the smallest that keeps up with them.

    `name` is the prefix of every module, and `input_bytes` fixes the width of `s_axis_tdata`.
    """
    rate_options = {
        "cycles_per_frame": cycles_per_frame is not None,
        "fps": fps is not None,
        "fastest": fastest,
        "from_hls": from_hls is not None,
        "engine": engine is not None,
    }
    if len(given := [name for name, is_given in rate_options.items() if is_given]) > 1:
        raise TritflowError(
            f"expected at most one of {', '.join(rate_options)}, got {' and '.join(given)}"
        )
    _require_positive(fps=fps)
    network = resolve_network(model, input_type)
    samples = _resolve_input(network, input, rate, step, is_loadable=loadable or engine is not None)
    if engine is None:
        engine_parameters, target = None, _load_board_with_clock(board, clock_mhz)
    else:
        engine_parameters, target = _read_engine(Build.open(engine), board, clock_mhz, max_dsp)
    require_module_prefix(name)
    if input_bytes is not None and not samples:
        target = target.with_input_bytes(input_bytes, network.quantiser.integer_dtype.itemsize)
    if fps is not None:
        cycles_per_frame = target.clock_mhz * 1e6 / fps
    _require_positive(cycles_per_frame=cycles_per_frame)
    request = CompileRequest(
        network=network,
        board=target,
        simulate_frames=_simulate_frames,
        max_cycles_per_frame=None if cycles_per_frame is None else math.floor(cycles_per_frame),
        fastest=fastest,
        max_dsp=max_dsp,
        architecture=architecture,
        loadable=loadable or engine is not None,
        engine=engine_parameters,
        hls_directory=None if from_hls is None else Path(from_hls),
    )
    with Progress("Compiling"), atomic_directory(output, key_file=MANIFEST) as directory:
        backend = select_backend(request)
        logger.debug("Generating RTL for %s with %s", target.name, type(backend).__name__)
        if samples:
            from tritflow_hw.front_end.detector import write_detector

            manifest = write_detector(request, samples, directory)
        else:
            manifest = backend.write_rtl(request, directory)
        if input_bytes not in (None, manifest.bytes_per_beat):
            raise TritflowError(
                f"input_bytes: expected {manifest.bytes_per_beat}, which the other options fix, "
                f"got {input_bytes}"
            )
        manifest = write_platform(directory, manifest, network, target)
        logger.debug("Writing the model and the board's files")
        save_model(network, directory / MODEL)
        manifest = stamp_sources(directory, manifest, name)
        write_board_files(directory, manifest, target)
        self_test = create_self_test(network, samples)
        write_driver_files(directory, network, self_test)
        beats = _pack_self_test(self_test, manifest)
        write_core_files(directory, manifest, target, beats=beats, logits=self_test["logits"])
        write_json(directory / MANIFEST, manifest.to_dict())
    return Build.open(output)


def explore(
    model: PathLike | Network,
    *,
    board: PathLike = DEFAULT_BOARD,
    clock_mhz: float | None = None,
    max_dsp: int | None = None,
    plot: PathLike | None = None,
    input_type: str | None = None,
    architecture: str = "auto",
) -> list[dict[str, Any]]:
    """Return rates and estimated resources, from the fastest design that fits to the smallest.

    `plot` is the path of an image in which to draw them. `input_type` is that of `load_model`.
    """
    target = _load_board_with_clock(board, clock_mhz)
    network = resolve_network(model, input_type)
    selector = DesignSelector(network, target, architecture=architecture, max_dsp=max_dsp)
    points = list_design_points(selector, target)
    if plot is not None:
        from tritflow.rate_plot import plot_rates

        plot_rates(points, f"{target.title} at {target.clock_mhz:g} MHz", plot)
    return points


def list_design_points(selector: DesignSelector, board: Board) -> list[dict[str, Any]]:
    with Progress("Exploring the model's rates"):
        return [_summarise_design(design, board) for design in selector.compute_pareto_front()]


def _resolve_input(
    network: Network, kind: str, rate: float | None, step: float | None, *, is_loadable: bool
) -> SampleInput | None:
    if kind not in ("frames", "samples"):
        raise TritflowError(f"input: expected frames or samples, got {kind!r}")
    _require_positive(rate=rate, step=step)
    if kind == "frames":
        if rate or step:
            raise TritflowError(f"{'rate' if rate else 'step'} applies only with input samples")
        return None
    if is_loadable:
        raise TritflowError(
            "input: expected frames for a loadable build, whose weights arrive through the "
            "frame port, got samples"
        )
    from tritflow.api.samples import resolve_sample_input

    return resolve_sample_input(network, rate, step)


def _pack_self_test(self_test: Mapping[str, Integers], manifest: Manifest) -> Integers:
    """Return frames x beats x bytes."""
    if "samples" in self_test:
        return pack_samples(self_test["samples"])[None]
    frames, value_bytes = self_test["frames"], manifest.input_bytes_per_value
    return pack_frames(frames, manifest.input_shape, manifest.bytes_per_beat, value_bytes)


def _read_engine(
    build: Build, board: PathLike, clock_mhz: float | None, max_dsp: int | None
) -> tuple[EngineParameters, Board]:
    """The other arguments may repeat what the build's hardware has, but not contradict it."""
    manifest, target = build.typed_manifest, build.board
    if manifest.engine is None:
        raise TritflowError(f"engine: expected a build compiled with loadable, got {build.folder}")
    _require_positive(clock_mhz=clock_mhz)
    if board != DEFAULT_BOARD and load_board(board).description != target.description:
        raise TritflowError(f"board: expected {target.name}, which engine fixes, got {board}")
    if clock_mhz and not math.isclose(target.with_clock(clock_mhz).clock_mhz, target.clock_mhz):
        raise TritflowError(
            f"clock_mhz: expected {target.clock_mhz:g}, which engine fixes, got {clock_mhz:g}"
        )
    if max_dsp is not None and max_dsp < manifest.estimate.dsps:
        raise TritflowError(
            f"max_dsp: expected at least {manifest.estimate.dsps}, which engine fixes, "
            f"got {max_dsp}"
        )
    return manifest.engine, target


def _summarise_design(design: AnyDesign, board: Board) -> dict[str, Any]:
    return {
        "architecture": "dataflow" if isinstance(design, Design) else "sequential",
        "cycles_per_frame": design.cycles_per_frame,
        "fps": board.clock_mhz * 1e6 / design.cycles_per_frame,
        "latency_cycles": design.latency_cycles,
        "luts": design.resources.luts,
        "dsps": design.resources.dsps,
        "bram18s": design.resources.bram18s,
    }


def _simulate_frames(build: Build, frames: Integers) -> SimulationResult:
    from tritflow_sim.harness import run_frames  # Most compilations need no simulator.

    return run_frames(build, frames)


def _load_board_with_clock(name: PathLike, clock_mhz: float | None) -> Board:
    _require_positive(clock_mhz=clock_mhz)
    board = load_board(name)
    return board if clock_mhz is None else board.with_clock(clock_mhz)


def _require_positive(**values: float | None) -> None:
    for name, value in values.items():
        if value is not None and not (isinstance(value, Real) and 0 < value < math.inf):
            raise TritflowError(f"{name}: expected a finite number above 0, got {value!r}")
