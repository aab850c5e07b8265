"""The settings that convert a file to frames. Data sets and models store them."""

from __future__ import annotations

import json
import math
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from tritflow.runtime.diagnostics import check_format_version
from tritflow.runtime.value_check import SKIP_CHECK_HINT
from tritflow_common.errors import TritflowError
from tritflow_ir.quantiser import to_tuples

if TYPE_CHECKING:
    from tritflow.runtime.spectrogram import Detector

FORMAT_VERSION = 1
METADATA_KEY = "tritflow.preprocessing"
INPUT_AXES_KEY = "tritflow.input_axes"
INPUT_DIMS_KEY = "tritflow.input_dims"
MAX_SIDE = 4096

Crop = tuple[int | None, int | None, int | None, int | None]

# The schema of the stored JSON object: each key, and its field of `Preprocessing`.
_FIELDS_BY_KEY = {
    "colormap": "colormap",
    "rgb": "rgb",
    "crop": "crop",
    "size": "size",
    "variable": "variable",
    "decimal": "decimal",
    "channel": "channel",
    "rate": "rate",
    "seconds": "seconds",
    "max_doppler": "max_doppler",
    "dynamic_range": "dynamic_range",
    "iq": "iq",
    "chirp_length": "chirp_length",
    "range_gate": "range_gate",
    "streaming": "streaming",
    "activity_margin": "activity_margin",
    "noise_floor": "noise_floor",
    "source_rates": "source_rates",
    "source_bandwidth": "source_bandwidth",
    "source_carrier_frequency": "source_carrier_frequency",
    "channels_last": "channels_last",
    "input_dims": "input_dims",
    "source_kinds": "source_kinds",
    "source_rows": "source_rows",
    "source_columns": "source_columns",
    "source_bit_depth": "source_bit_depth",
}
_DERIVED_FIELDS = re.compile(
    "source_.*|model_size|explicit_options|chirp_length|detector|streaming|noise_floor"
)


@dataclass(frozen=True, kw_only=True)
class Preprocessing:
    """Every setting that changes a frame's values. The defaults change nothing."""

    colormap: str | None = None  # The colors from lowest to highest, as hexadecimal RGB.
    rgb: bool = False
    crop: Crop | None = None  # Top, bottom, left and right, as in a slice.
    size: tuple[int, int] | None = None
    variable: str | None = None
    decimal: str | None = None
    channel: int | None = None  # The receiver of a raw recording, from 0.
    rate: float | None = None
    seconds: float | None = None
    max_doppler: float | None = None
    dynamic_range: float | None = None
    iq: bool | None = None
    chirp_length: int | None = None  # In samples, for FMCW.
    range_gate: tuple[int, int] | None = None  # The first and last range bin.
    streaming: bool | None = None  # False selects the layout in `framewise.py`.
    activity_margin: float | None = field(default=None, compare=False)  # In decibels.
    noise_floor: tuple[float, ...] | None = field(default=None, compare=False)  # By row.
    channels_last: bool = False  # For an array whose shape fits a model's input either way.
    input_dims: tuple[int, ...] | None = None  # Of an imported graph, which may reshape them.

    # The record of the files that the frames came from. Sizes are (minimum, maximum).
    source_kinds: tuple[str, ...] | None = field(default=None, compare=False)
    source_rows: tuple[int, int] | None = field(default=None, compare=False)
    source_columns: tuple[int, int] | None = field(default=None, compare=False)
    source_bit_depth: int | None = field(default=None, compare=False)
    # The commonest mean rate of samples or chirps, and their rate within a burst.
    source_rates: tuple[float, float] | None = field(default=None, compare=False)
    # The sweep in hertz, if all of the FMCW recordings state the same one.
    source_bandwidth: float | None = field(default=None, compare=False)
    source_carrier_frequency: float | None = field(default=None, compare=False)

    # These apply to one call, and are never stored.
    class_level: int | None = field(default=None, compare=False)
    label_base: int | None = field(default=None, compare=False)
    step: float | None = field(default=None, compare=False)  # Between a data set's windows.
    labels: str | os.PathLike[str] | None = field(default=None, compare=False)
    radar_config: str | os.PathLike[str] | None = field(default=None, compare=False)
    lvds_lanes: int | None = field(default=None, compare=False)
    samples_per_chirp: int | None = field(default=None, compare=False)
    chirp_rate: float | None = field(default=None, compare=False)
    check_input: bool = field(default=True, compare=False)
    detector: Detector | None = field(default=None, compare=False)  # Replaces the host front end.
    model_size: tuple[int, int] | None = field(default=None, compare=False)
    explicit_options: frozenset[str] = field(default=frozenset(), compare=False)

    def __post_init__(self) -> None:
        for name in ("rate", "chirp_rate", "step", "seconds", "max_doppler", "dynamic_range"):
            value = getattr(self, name)
            if value is not None and not 0 < value < math.inf:
                raise TritflowError(
                    f"--{name.replace('_', '-')}: expected a finite number above 0, got {value}"
                )
        if self.size and not (len(self.size) == 2 and all(map(_is_valid_side, self.size))):
            raise TritflowError(
                f"--size: expected rows and columns from 1 to {MAX_SIDE}, got {self.size}"
            )
        if self.crop and not (len(self.crop) == 4 and all(map(_is_valid_edge, self.crop))):
            raise TritflowError(f"--crop: expected four non-negative indices, got {self.crop}")
        if self.range_gate and not _is_valid_range_gate(self.range_gate):
            raise TritflowError(
                f"--range-gate: expected a first and a last bin, in order, got {self.range_gate}"
            )
        if self.activity_margin is not None and not 0 <= self.activity_margin <= 60:
            raise TritflowError(
                f"--activity-margin: expected 0 to 60 dB, got {self.activity_margin}"
            )
        if self.decimal not in (None, ".", ","):
            raise TritflowError(f"--decimal: expected '.' or ',', got {self.decimal!r}")
        if self.colormap and not re.fullmatch("[0-9a-f]{1536}", self.colormap):
            raise TritflowError(
                f"colormap: expected 256 hexadecimal RGB colors, got {self.colormap[:20]!r}; "
                "pass a name to `apply_options`"
            )
        if self.colormap and self.rgb:
            raise TritflowError("expected at most one of --colormap and --rgb, got both")
        for name, minimum in ("channel", 0), ("samples_per_chirp", 2):
            value = getattr(self, name)
            if value is not None and not (isinstance(value, int) and value >= minimum):
                raise TritflowError(
                    f"--{name.replace('_', '-')}: expected an integer from {minimum}, got {value!r}"
                )
        if self.lvds_lanes not in (None, 2, 4):
            raise TritflowError(f"--lvds-lanes: expected 2 or 4, got {self.lvds_lanes!r}")
        if self.label_base not in (None, 0, 1):
            raise TritflowError(f"--label-base: expected 0 or 1, got {self.label_base!r}")
        for bounds in self.source_rows, self.source_columns:
            if bounds is not None and not (len(bounds) == 2 and 0 < bounds[0] <= bounds[1]):
                raise TritflowError(f"source size: expected a minimum and a maximum, got {bounds}")

    def apply_options(self, **options: Any) -> Preprocessing:
        """Return a copy with `options`, which are spelled as on the command line or as tuples."""
        options = {name: value for name, value in options.items() if value is not None}
        known = {f.name for f in fields(self) if not _DERIVED_FIELDS.fullmatch(f.name)}
        if unknown := options.keys() - known:
            raise TritflowError(f"'{min(unknown)}' is not an option for reading data")
        if "colormap" in options:
            from tritflow.runtime.colormaps import load_colormap

            options["colormap"] = load_colormap(options["colormap"])
        for name, parse in _PARSERS.items():
            if name in options:
                value = options[name]
                options[name] = parse(str(value)) if np.isscalar(value) else tuple(value)
        explicit = self.explicit_options | {k for k, value in options.items() if value is not False}
        return replace(self, explicit_options=explicit, **options)

    def drop_transient_fields(self) -> Preprocessing:
        return Preprocessing(**{name: getattr(self, name) for name in _FIELDS_BY_KEY.values()})

    def to_json(self) -> str:
        values = {key: getattr(self, name) for key, name in _FIELDS_BY_KEY.items()}
        values = {key: value for key, value in values.items() if value is not None}
        return json.dumps({"format_version": FORMAT_VERSION, **values})

    @classmethod
    def from_json(cls, text: str) -> Preprocessing:
        try:
            stored = json.loads(text)
            check_format_version("preprocessing", stored["format_version"], FORMAT_VERSION)
            present = {name: stored[key] for key, name in _FIELDS_BY_KEY.items() if key in stored}
            if "iq" in present:  # The frames of recordings had one layout before this key.
                present.setdefault("streaming", False)
            return cls(**{name: to_tuples(value) for name, value in present.items()})
        except (ValueError, KeyError, TypeError) as error:
            raise TritflowError(f"the stored preprocessing is corrupt ({error!r})") from error

    @classmethod
    def from_metadata(cls, metadata: Mapping[str, str]) -> Preprocessing:
        """Return a model's settings. An imported model has only the layout of its input."""
        if METADATA_KEY not in metadata:
            dims = re.findall(r"\d+", metadata.get(INPUT_DIMS_KEY, ""))
            return cls(
                channels_last=metadata.get(INPUT_AXES_KEY, "").endswith("WC"),
                input_dims=tuple(map(int, dims)) or None,
            )
        stored = cls.from_json(metadata[METADATA_KEY])
        # A recording's frames are computed at that size, so other frames are not resized to it.
        return stored if stored.iq is None else replace(stored, size=None)

    def is_crop_in_bounds(self, rows: int, columns: int) -> bool:
        spans = zip(self._resolve_crop_edges(rows, columns), (rows, columns), strict=True)
        return all(span.start < span.stop <= side for span, side in spans)

    def get_crop_slices(self, rows: int, columns: int) -> tuple[slice, slice]:
        """Return the rows and columns that the crop keeps of a frame of this size."""
        if "crop" not in self.explicit_options:
            if self.is_prepared_size(rows, columns):
                return slice(0, rows), slice(0, columns)
            self.check_source_size(rows, columns)
        if not self.is_crop_in_bounds(rows, columns):
            raise TritflowError(
                f"{self.describe_crop()} does not fit a frame of {rows} x {columns}"
            )
        return self._resolve_crop_edges(rows, columns)

    def is_prepared_size(self, rows: int, columns: int) -> bool:
        """Return whether this size is the model's, and cannot be that of its source files."""
        if (rows, columns) != self.model_size:
            return False
        if self.source_rows and self.source_columns:
            return not (
                _is_near_bounds(rows, self.source_rows)
                and _is_near_bounds(columns, self.source_columns)
            )
        return not self.is_crop_in_bounds(rows, columns) if self.crop else self.size is not None

    def is_source_size(self, rows: int, columns: int) -> bool:
        """Return whether each cropped axis has the length that it had in the recorded sources."""
        top, bottom, left, right = self.crop or (None,) * 4
        return all(
            not (bounds and is_cropped) or _is_near_bounds(length, bounds)
            for length, bounds, is_cropped in (
                (rows, self.source_rows, top or bottom),
                (columns, self.source_columns, left or right),
            )
        )

    def check_source_size(self, rows: int, columns: int) -> None:
        """Reject a size at which a model's stored crop would keep another region."""
        if self.model_size and self.check_input and not self.is_source_size(rows, columns):
            expected = " x ".join(
                " to ".join(map(str, sorted(set(bounds or ()))))
                for bounds in (self.source_rows, self.source_columns)
            )
            raise TritflowError(
                f"expected the size of the training files, {expected}, for the model's "
                f"{self.describe_crop()}, got {rows} x {columns}; pass --crop for this size, "
                f"or {SKIP_CHECK_HINT}"
            )

    def describe_crop(self) -> str:
        if not self.crop:
            return "no --crop"
        return "--crop {}:{},{}:{}".format(*("" if edge is None else edge for edge in self.crop))

    def _resolve_crop_edges(self, rows: int, columns: int) -> tuple[slice, slice]:
        top, bottom, left, right = self.crop or (None,) * 4
        return (
            slice(top or 0, rows if bottom is None else bottom),
            slice(left or 0, columns if right is None else right),
        )


def _is_near_bounds(length: int, bounds: tuple[int, int]) -> bool:
    """An axis that varied in the sources, such as a duration, may vary as much again."""
    minimum, maximum = bounds
    return 2 * minimum - maximum <= length <= 2 * maximum - minimum


def _is_valid_side(side: object) -> bool:
    return isinstance(side, int) and 0 < side <= MAX_SIDE


def _is_valid_edge(edge: object) -> bool:
    return edge is None or (isinstance(edge, int) and edge >= 0)


def _is_valid_range_gate(bins: tuple[int, ...]) -> bool:
    return len(bins) == 2 and all(isinstance(index, int) for index in bins) and bins[0] <= bins[1]


def _parse_range_gate(text: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"(-?\d+):(-?\d+)", text.replace(" ", ""))):
        raise TritflowError(f"--range-gate: expected FIRST:LAST, such as 5:25, got {text!r}")
    return int(match[1]), int(match[2])


def _parse_crop(text: str) -> Crop:
    match = re.fullmatch(r"(\d*):(\d*),(\d*):(\d*)", text.replace(" ", ""))
    if not match:
        raise TritflowError(
            f"--crop: expected TOP:BOTTOM,LEFT:RIGHT, such as 304:496,0:480, got {text!r}"
        )
    top, bottom, left, right = (int(edge) if edge else None for edge in match.groups())
    return top, bottom, left, right


def _parse_size(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"(\d+)(?:[xX,](\d+))?", text.replace(" ", ""))
    if not match:
        raise TritflowError(f"--size: expected ROWSxCOLUMNS, such as 64x64, got {text!r}")
    return int(match[1]), int(match[2] or match[1])


_PARSERS = {"crop": _parse_crop, "size": _parse_size, "range_gate": _parse_range_gate}
