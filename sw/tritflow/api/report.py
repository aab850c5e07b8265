"""Writes the HTML report of a build."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from tritflow.api.arguments import open_build_with_network
from tritflow.api.compile import list_design_points
from tritflow.api.report_evidence import collect_evidence
from tritflow.data import Dataset
from tritflow.modelfile import load_model
from tritflow.report.page import CheckResults, render_page
from tritflow_common.errors import TritflowError
from tritflow_common.files import PathLike, atomic_file
from tritflow_common.progress import Progress
from tritflow_hw.backends.selection import DesignSelector
from tritflow_hw.build import MODEL, Build
from tritflow_hw.records import (
    BitstreamRecord,
    HlsRecord,
    RouteRecord,
    SimulationOutcome,
    SimulationRecord,
    SynthesisRecord,
)
from tritflow_ir.network import Network

_MAX_EXPLORED_WEIGHTS, _MAX_EXPLORED_LAYERS = 100_000, 24


def write_report(
    build: Build | PathLike,
    output: PathLike,
    *,
    data: Dataset | PathLike | None = None,
    hls: PathLike | None = None,
    **options: Any,
) -> Path:
    """Write a self-contained HTML page about a build, and return its path.

    No tool runs: the page shows the results that `sim`, `synth` and `bitstream` stored in the
    build, unless they are for other RTL. `hls` is the directory that `tritflow hls` wrote; the
    default is `hls` beside the build. `data`, read with the `options` of `load_dataset`, gives the
    misclassified examples, and the frames on which each layer is measured.
    """
    if Path(output).suffix.lower() not in (".html", ".htm"):
        raise TritflowError(f"output: expected a path that ends in .html, got {output}")
    build, network = open_build_with_network(build)
    outcome = build.read_current_record(SimulationOutcome)
    results = CheckResults(
        sim=build.read_current_record(SimulationRecord) if outcome and outcome.passed else outcome,
        hls=_read_hls_record(build, network, hls),
        synth=build.read_current_record(SynthesisRecord),
        route=build.read_current_record(RouteRecord),
        bitstream=build.read_current_record(BitstreamRecord),
    )
    with Progress("Measuring the layers"):
        evidence = collect_evidence(network, data, **options)
    rate_points = _explore(build, network)
    page = render_page(network, build.typed_manifest, build.board, results, evidence, rate_points)
    with atomic_file(output) as temporary_path:
        temporary_path.write_text(page, encoding="utf-8", errors="backslashreplace")
    return Path(output)


def _explore(build: Build, network: Network) -> list[dict[str, Any]]:
    """Return no points for a model that would take long, or that only Vitis's RTL fits."""
    weight_count = sum(np.size(getattr(layer, "weights", ())) for layer in network.layers)
    if weight_count <= _MAX_EXPLORED_WEIGHTS and len(network.layers) <= _MAX_EXPLORED_LAYERS:
        with suppress(TritflowError):
            return list_design_points(DesignSelector(network, build.board), build.board)
    return []


def _read_hls_record(
    build: Build, network: Network, hls_directory: PathLike | None
) -> HlsRecord | None:
    """Return the record of a project for `network`. Only the default directory may lack one."""
    default_directory = build.folder.resolve().parent / "hls"
    directory = default_directory if hls_directory is None else Path(hls_directory)
    path = directory / HlsRecord.file_name
    if path.exists() and load_model(directory / MODEL) == network:
        return HlsRecord.read_file(path, remedy="run `tritflow hls` again")
    if hls_directory is not None:
        raise TritflowError(
            f"hls: expected the hls4ml project of this build's model, got {hls_directory}"
        )
    return None
