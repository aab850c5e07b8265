"""Computes the values that the report's templates show, and renders the page."""

import heapq
import itertools
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tritflow.report.diagrams import create_rate_curve, route_edges
from tritflow.report.images import WEIGHT_COLOURS, encode_data_url, render_frame, render_weights
from tritflow.report.statistics import LayerStatistics
from tritflow.runtime.confidence import list_class_names
from tritflow.training.record import EpochRecord, HoldoutRecord, read_training_record
from tritflow_common.errors import TritflowError
from tritflow_common.templates import create_template_environment
from tritflow_hw.manifest import Manifest
from tritflow_hw.records import (
    BitstreamRecord,
    HlsRecord,
    RouteRecord,
    SimulationOutcome,
    SynthesisRecord,
)
from tritflow_hw.target.board import Board
from tritflow_ir.network import Network
from tritflow_ir.ops import WeightedOperation
from tritflow_ir.summary import LayerSummary, summarise_layers

_MAX_IMAGE_WIDTH, _MAX_IMAGE_HEIGHT, _MAX_ZOOM = 860, 320, 6  # The sizes are in CSS pixels.
_MAX_WEIGHT_PIXELS = 2**20  # For all layers together; it bounds the size of the page.
_MAX_CONFUSION_ROWS = 32
_MAX_THUMBNAIL_SIDE = 128


class CheckResults(NamedTuple):
    """Each command's record, or None if the command has not run on this design."""

    sim: SimulationOutcome | None
    hls: HlsRecord | None
    synth: SynthesisRecord | None
    route: RouteRecord | None
    bitstream: BitstreamRecord | None


class Misclassification(NamedTuple):
    frame: np.ndarray
    true_class: str
    predicted_class: str
    confidence: float


class Evidence(NamedTuple):
    """What running some frames shows. `errors` is None unless they have the model's labels.

    `outcomes` is the number of frames for each true and predicted class in `error_scope`.
    """

    frame_description: str
    statistics: Sequence[LayerStatistics]
    errors: Sequence[Misclassification] | None = None
    error_scope: str = ""
    outcomes: Mapping[tuple[int, int], int] | None = None


class _Confusion(NamedTuple):
    """With too many classes `matrix` is None, and only `frequent_errors` are shown.

    Each of those is a frame count, a true class and a predicted class.
    """

    frame_count: int
    accuracy: float
    matrix: list[list[int]] | None
    frequent_errors: list[tuple[int, int, int]]


class _Chart(NamedTuple):
    """`lines` has each training stage's name, and its points scaled to a unit square."""

    metric: str
    max_value: float
    epoch_count: int
    lines: list[tuple[str, list[tuple[float, float]]]]


class _WeightFigure(NamedTuple):
    layer: LayerSummary
    weight_count: int
    zero_count: int
    bit_count: int
    url: str
    display_width: int
    is_cropped: bool


class _Utilisation(NamedTuple):
    label: str
    used: int
    available: int


def render_page(
    network: Network,
    manifest: Manifest,
    board: Board,
    results: CheckResults,
    evidence: Evidence | None = None,
    rate_points: Sequence[Mapping[str, Any]] = (),
) -> str:
    """`rate_points` are those of `explore`."""
    environment = create_template_environment(Path(__file__).with_name("templates"))
    environment.filters["thousands"] = "{:,.0f}".format
    environment.filters["shape"] = lambda sizes: " \N{MULTIPLICATION SIGN} ".join(map(str, sizes))
    training, layers = read_training_record(network.metadata), summarise_layers(network)
    holdout = training.holdout if training else None
    outcomes = evidence.outcomes if evidence else None
    class_names = list_class_names(network.class_names) if holdout or outcomes else ()
    held_out_outcomes = _list_outcomes(holdout, len(class_names)) if holdout else None
    return environment.get_template("report.html.j2").render(
        results._asdict(),
        network=network,
        class_names=class_names,
        manifest=manifest,
        board=board,
        has_open_tools=board.device.family.vendor not in ("amd", None),
        layers=layers,
        edges=route_edges(network),
        evidence=evidence,
        error_images=[
            _render_thumbnail(error.frame) for error in (evidence and evidence.errors) or ()
        ],
        curve=rate_points
        and create_rate_curve(
            rate_points,
            manifest.clock_mhz * 1e6 / manifest.cycles_per_frame,
            manifest.estimate.luts,
        ),
        training=training,
        holdout=holdout,
        holdout_confusion=_create_confusion(held_out_outcomes, len(class_names)),
        data_confusion=_create_confusion(outcomes, len(class_names))
        if outcomes != held_out_outcomes
        else None,
        samples=_render_samples(training.samples, network.class_names) if training else [],
        charts=_create_charts(training.curves) if training and training.curves else [],
        weight_figures=_create_weight_figures(network, layers),
        weight_colours=WEIGHT_COLOURS,
        utilisation=_compute_utilisation(manifest, board, results.synth),
    )


def _list_outcomes(holdout: HoldoutRecord, class_count: int) -> dict[tuple[int, int], int]:
    if (sizes := {len(holdout.confusion), *map(len, holdout.confusion)}) != {class_count}:
        raise TritflowError(
            f"the training record's confusion matrix: expected {class_count} classes, "
            f"got {max(sizes - {class_count})}"
        )
    return {
        (true_class, predicted_class): frame_count
        for true_class, row in enumerate(holdout.confusion)
        for predicted_class, frame_count in enumerate(row)
        if frame_count
    }


def _create_confusion(
    outcomes: Mapping[tuple[int, int], int] | None, class_count: int
) -> _Confusion | None:
    if not outcomes:
        return None
    errors = [(count, *classes) for classes, count in outcomes.items() if classes[0] != classes[1]]
    frame_count, matrix = sum(outcomes.values()), None
    if class_count <= _MAX_CONFUSION_ROWS:
        classes = range(class_count)
        matrix = [[outcomes.get((row, column), 0) for column in classes] for row in classes]
    accuracy = 1 - sum(error[0] for error in errors) / frame_count
    return _Confusion(frame_count, accuracy, matrix, heapq.nlargest(_MAX_CONFUSION_ROWS, errors))


def _render_samples(
    frames: Sequence[list[list[int]] | None], class_names: Sequence[str]
) -> dict[str, str]:
    """Return the data URL of each class's frame, all on one colour scale."""
    named_frames = zip(class_names, frames, strict=False)
    arrays = {name: np.array(frame) for name, frame in named_frames if frame}
    low = min((float(array.min()) for array in arrays.values()), default=0)
    high = max((float(array.max()) for array in arrays.values()), default=0)
    return {name: encode_data_url(render_frame(array, low, high)) for name, array in arrays.items()}


def _render_thumbnail(frame: np.ndarray) -> str:
    image = render_frame(frame[..., 0], frame.min(), frame.max())
    image.thumbnail((_MAX_THUMBNAIL_SIDE, _MAX_THUMBNAIL_SIDE))
    return encode_data_url(image)


def _create_charts(epochs: Sequence[EpochRecord]) -> list[_Chart]:
    max_loss = max((epoch.loss for epoch in epochs if math.isfinite(epoch.loss)), default=0)
    axis_limits = {"loss": max(1, math.ceil(2 * max_loss)) / 2, "accuracy": 100}
    charts = []
    for metric, max_value in axis_limits.items():
        lines = []
        for stage, group in itertools.groupby(enumerate(epochs, 1), lambda pair: pair[1].stage):
            points = [
                (number / len(epochs), min(1, getattr(epoch, metric) / max_value))
                for number, epoch in group
            ]
            lines.append((stage, points))
        charts.append(_Chart(metric, max_value, len(epochs), lines))
    return charts


def _create_weight_figures(
    network: Network, summaries: Sequence[LayerSummary]
) -> list[_WeightFigure]:
    weighted_layers = [
        (layer, summary)
        for layer, summary in zip(network.layers, summaries, strict=True)
        if isinstance(layer, WeightedOperation)
    ]
    return [
        _create_weight_figure(layer, summary, _MAX_WEIGHT_PIXELS // len(weighted_layers))
        for layer, summary in weighted_layers
    ]


def _create_weight_figure(
    layer: WeightedOperation, summary: LayerSummary, max_pixels: int
) -> _WeightFigure:
    """An image that exceeds `max_pixels` or the page's width is cropped to its top left corner."""
    image, weights = render_weights(layer.weights), layer.weights
    width = min(image.width, _MAX_IMAGE_WIDTH, max_pixels)
    height = min(image.height, _MAX_IMAGE_HEIGHT, max_pixels // width)
    bit_width = 2 if summary.weight_format == "ternary" else layer.weight_type.bit_width
    return _WeightFigure(
        layer=summary,
        weight_count=weights.size,
        zero_count=weights.size - int(np.count_nonzero(weights)),
        bit_count=weights.size * bit_width,
        url=encode_data_url(image.crop((0, 0, width, height))),
        display_width=width
        * min(_MAX_ZOOM, _MAX_IMAGE_WIDTH // width, _MAX_IMAGE_HEIGHT // height),
        is_cropped=(width, height) != image.size,
    )


def _compute_utilisation(
    manifest: Manifest, board: Board, synthesis: SynthesisRecord | None
) -> dict[str, _Utilisation]:
    """Use Yosys's counts if there are any, and otherwise the compiler's estimates."""
    counts = dict(synthesis or manifest.estimate)
    return {
        key: _Utilisation(label, counts[key], getattr(board.device, key))
        for key, label in (board.device.resource_labels | {"flip_flops": "Flip-flops"}).items()
        if counts.get(key) is not None
    }
