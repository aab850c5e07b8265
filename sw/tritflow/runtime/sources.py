"""The format of source files, and checks that they match each other and a model."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tritflow.runtime.diagnostics import format_shape
from tritflow.runtime.layouts import FrameStack
from tritflow.runtime.preprocessing import Preprocessing
from tritflow.runtime.value_check import SKIP_CHECK_HINT
from tritflow_common.errors import TritflowError

_MAX_AMPLITUDE_RATIO = 16
_MAX_BLANK_LEVELS = 4  # JPEG noise on a uniform background.


class Source(NamedTuple):
    """The format of one file. `size` is its rows and columns before any crop."""

    kind: str
    size: tuple[int, int]
    bit_depth: int | None
    dtype: str


def describe_source(stack: FrameStack) -> Source:
    size = stack.source_size or stack.frames.shape[1:3]
    return Source(stack.kind, size, stack.bit_depth, stack.frames.dtype.name)


def record_sources(settings: Preprocessing, sources: list[Source]) -> Preprocessing:
    """Return `settings` with the kinds, size range and bit depth of `sources`."""
    rows, columns = zip(*(source.size for source in sources), strict=True)
    return replace(
        settings,
        source_kinds=tuple(sorted({source.kind for source in sources})),
        source_rows=(min(rows), max(rows)),
        source_columns=(min(columns), max(columns)),
        source_bit_depth=next((source.bit_depth for source in sources if source.bit_depth), None),
    )


def check_common_scale(sources: Mapping[Path, Source], frames: Mapping[Path, np.ndarray]) -> None:
    """Reject files whose values are on different scales, which one quantiser cannot cover."""
    images = {source.bit_depth: path for path, source in sources.items() if source.bit_depth}
    if len(images) > 1:
        (depth, path), (other_depth, other_path), *_ = images.items()
        raise TritflowError(
            f"{path} has {depth} bits per pixel, but {other_path} has {other_depth}; "
            "save all images at one bit depth"
        )
    kinds = {source.kind: path for path, source in sources.items()}
    if {"gray_image", "colormap_image"} <= kinds.keys():
        raise TritflowError(
            f"{kinds['gray_image']} is grayscale, so --colormap does not apply to it as it does to "
            f"{kinds['colormap_image']}; save all images with one color map"
        )
    formats: dict[tuple[str, str], list[Path]] = {}
    for path, source in sources.items():
        formats.setdefault((source.kind, source.dtype), []).append(path)
    if len(formats) > 1:
        _check_amplitudes(list(formats.values()), frames)


def _check_amplitudes(formats: list[list[Path]], frames: Mapping[Path, np.ndarray]) -> None:
    def measure_amplitude(path: Path) -> float:
        return float(frames[path].max()) - float(frames[path].min())

    def describe(path: Path) -> str:
        return f"{path} has values from {frames[path].min():g} to {frames[path].max():g}"

    widest = [max(paths, key=measure_amplitude) for paths in formats]
    widest = sorted(filter(measure_amplitude, widest), key=measure_amplitude)
    if widest and measure_amplitude(widest[-1]) > _MAX_AMPLITUDE_RATIO * measure_amplitude(
        widest[0]
    ):
        raise TritflowError(
            f"{describe(widest[0])}, but {describe(widest[-1])}; save all files in the same units"
        )


def check_source_format(stack: FrameStack, settings: Preprocessing) -> None:
    """Reject an image that a model with these `settings` would decode unlike its training data."""
    source = describe_source(stack)
    if not source.bit_depth or settings.is_prepared_size(*source.size):
        return
    is_expected_kind = source.kind in (settings.source_kinds or ())
    if settings.colormap and source.kind == "gray_image" and not is_expected_kind:
        raise TritflowError(
            "expected a color-mapped image like the training data, got a grayscale one, whose "
            f"brightness is not its level; use the original image, or {SKIP_CHECK_HINT}"
        )
    has_stored_crop = settings.crop and "crop" not in settings.explicit_options
    if has_stored_crop and not settings.source_rows and _is_blank(stack.frames):
        raise TritflowError(
            f"the model's {settings.describe_crop()} keeps only background of this "
            f"{format_shape(source.size)} image, so it was probably made for another size; "
            f"pass --crop for this size, or {SKIP_CHECK_HINT}"
        )
    if settings.source_bit_depth not in (None, source.bit_depth):
        raise TritflowError(
            f"expected {settings.source_bit_depth} bits per pixel like the training data, got "
            f"{source.bit_depth}; convert the image, or {SKIP_CHECK_HINT}"
        )


def _is_blank(frames: np.ndarray) -> bool:
    return frames.dtype.kind == "u" and bool(np.ptp(frames) <= _MAX_BLANK_LEVELS)


def check_applied_crop(applied: Preprocessing, settings: Preprocessing) -> None:
    """Reject a data set whose `applied` crop keeps another region than the model's `settings`."""
    if not settings.crop:
        return
    if not (applied.source_rows and applied.source_columns):
        # Without its source size, only another crop is known to be a mismatch.
        is_match = applied.crop in (None, settings.crop)
    else:
        sizes = list(zip(applied.source_rows, applied.source_columns, strict=True))
        if applied.crop == settings.crop:
            for size in sizes:
                settings.check_source_size(*size)
            return
        # A source of another size needs another crop, which its owner chose.
        is_match = not any(
            settings.is_crop_in_bounds(*size)
            and settings.is_source_size(*size)
            and settings.get_crop_slices(*size) != applied.get_crop_slices(*size)
            for size in sizes
        )
    if not is_match:
        raise TritflowError(
            f"expected frames made with {settings.describe_crop()}, got {applied.describe_crop()}; "
            f"use the original files, or {SKIP_CHECK_HINT}"
        )
