"""Writes a model's hls4ml project and checks it against the integer model."""

from __future__ import annotations  # So that `inspect.signature` needs no lazy import.

import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from tritflow.api.arguments import resolve_network
from tritflow.api.inputs import TRIAL_FRAMES, read_quantised_dataset, reject_reader_options
from tritflow.data import Dataset
from tritflow.data.loading import get_dataset_name
from tritflow.modelfile import save_model
from tritflow_common.errors import TritflowError
from tritflow_common.files import PathLike, atomic_directory, write_json
from tritflow_common.progress import Progress
from tritflow_hw.build import MODEL
from tritflow_hw.frames import trial_frames
from tritflow_hw.processes import run_tool
from tritflow_hw.records import HLS_FORMAT_VERSION, HlsRecord
from tritflow_hw.target.board import DEFAULT_BOARD, load_board
from tritflow_ir.network import Network
from tritflow_ir.types import Integers

if TYPE_CHECKING:
    from hls4ml.model import ModelGraph

_GENERATED_FRAME_COUNT = 32


@dataclass(frozen=True, kw_only=True)
class HlsResult:
    """The C simulation gave the integer model's logits on all `frames`, taken from `source`."""

    project: str
    part: str
    frames: int
    source: str
    synthesised: bool


def write_hls(
    model: PathLike | Network,
    output: PathLike,
    data: Dataset | PathLike | None = None,
    *,
    board: PathLike = DEFAULT_BOARD,
    synthesise: bool = True,
    input_type: str | None = None,
    **options: Any,
) -> HlsResult:
    """Write an `io_stream` Vitis project, once its C simulation equals the integer model.

    Without `data` the frames are seeded random and extreme ones; `options` are those of
    `load_dataset`. Where Vitis HLS is on `PATH` it then generates RTL, unless `synthesise` is off.
    `input_type` is that of `load_model`.
    """
    network = resolve_network(model, input_type)
    target = load_board(board)
    if target.device.family.vendor != "amd":  # A Vitis project must name an AMD part.
        target = load_board(DEFAULT_BOARD)
    if data is None:
        reject_reader_options(options)
        frames, source = trial_frames(network, _GENERATED_FRAME_COUNT), TRIAL_FRAMES
    else:
        frames, source = read_quantised_dataset(network, data, **options)[1], get_dataset_name(data)

    with Progress("Importing hls4ml"):  # It is slow, so the arguments are checked first.
        from tritflow_hw.hls import project

    vitis_command = project.find_vitis_command() if synthesise else None
    result = HlsResult(
        project=project.PROJECT_NAME,
        part=target.require_part(),
        frames=len(frames),
        source=source,
        synthesised=bool(vitis_command),
    )
    with atomic_directory(output, key_file=HlsRecord.file_name) as directory:
        with Progress("Writing the project"):
            project.write_project(network, directory, target)
        _check_logits(run_c_simulation(directory, network, frames), network.run(frames))
        if vitis_command:
            _run_vitis(vitis_command, directory, project.PROJECT_NAME)
        save_model(network, directory / MODEL)
        record = HlsRecord.from_result(result, format_version=HLS_FORMAT_VERSION)
        write_json(directory / record.file_name, record.to_dict())
    return result


def run_c_simulation(directory: PathLike, network: Network, quantised: Integers) -> Integers:
    """Compile the project that `write_hls` wrote for `network`, and return its integer logits."""
    from tritflow_hw.hls.project import open_c_simulation

    with (
        open_c_simulation(Path(directory), network) as run,
        Progress("C simulation", len(quantised), "frames") as progress,
    ):
        logits = np.empty((len(quantised), network.output_count), np.int64)
        for index, row in enumerate(progress.track(run(quantised))):
            logits[index] = row
    return logits


def to_hls4ml(
    model: PathLike | Network,
    backend: str = "Vitis",
    *,
    input_type: str | None = None,
    **options: Any,
) -> ModelGraph:
    """Convert `model` to an hls4ml ModelGraph, from quantised frames to integer logits.

    `backend` is "Vitis" or "Tritflow"; `options` are those of hls4ml's `create_config`.
    """
    with Progress("Converting to hls4ml"):
        from tritflow_hw.hls.graph import create_model_graph

        return create_model_graph(resolve_network(model, input_type), backend, **options)


def _check_logits(actual: Integers, expected: Integers) -> None:
    if len(mismatches := np.argwhere(actual != expected)):
        frame, logit = mismatches[0]
        raise TritflowError(
            f"hls4ml's C simulation differs from the integer model in {len(mismatches):,} logits, "
            f"first in frame {frame}, logit {logit}: "
            f"expected {expected[frame, logit]}, got {actual[frame, logit]}"
        )


def _run_vitis(vitis_command: list[str], directory: Path, project: str) -> None:
    """Run Vitis on a copy, as it rejects some paths and leaves gigabytes of temporary files."""
    with tempfile.TemporaryDirectory(prefix="tritflow-vitis-") as temporary_directory:
        project_copy = shutil.copytree(directory, Path(temporary_directory, project))
        with Progress("Synthesising with Vitis HLS"):
            (directory / "vitis.log").write_text(
                run_tool(vitis_command, project_copy), encoding="utf-8"
            )
        results = Path(f"{project}_prj", "solution1", "syn")
        if not (project_copy / results).is_dir():
            raise TritflowError(f"{vitis_command[0]} finished without writing {results}")
        shutil.copytree(project_copy / results, directory / results)
