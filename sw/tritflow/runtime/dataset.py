"""Labelled frames, and the `.npz` file that holds them."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from tritflow.runtime.activity import fit_activity_thresholds
from tritflow.runtime.diagnostics import check_format_version, format_shape
from tritflow.runtime.preprocessing import METADATA_KEY, Preprocessing
from tritflow.runtime.value_check import STATISTICS_KEY, encode_statistics
from tritflow_common.errors import TritflowError
from tritflow_common.files import PathLike, atomic_file

FORMAT_VERSION = 1

# The file's arrays that have one entry per frame: each key, and its field of `Dataset`.
_COLUMN_FIELDS_BY_KEY = {
    "y": "y",
    "groups": "groups",
    "fold": "fold",
    "split": "split",
    "source": "source",
    "window_start": "window_start",
}
_SPLIT_PATTERNS = {
    "train": "train(ing)?",
    "validation": "val|valid|validate|validation|dev|devel|development",
    "test": "test(ing)?|eval|evaluation|holdout",
}


@dataclass(frozen=True, eq=False, kw_only=True)
class Dataset:
    """`x` is N x H x W (x C) in the data's own units, and `y` indexes `classes`.

    `groups` is each frame's person or recording, `fold` its fixed fold and `source` its file.
    `split` is "train", "validation" or "test" for each frame; each split is also a fixed fold.
    `label_bases` holds the numbers, 0 or 1, from which numeric class names may count.
    `window_start` is each frame's time in its recording, in seconds, if frames may overlap.
    """

    x: np.ndarray
    y: np.ndarray
    classes: tuple[str, ...]
    groups: np.ndarray | None = None
    fold: np.ndarray | None = None
    source: np.ndarray | None = None
    split: np.ndarray | None = None
    window_start: np.ndarray | None = None
    label_bases: tuple[int, ...] = ()
    simulated: bool = False
    preprocessing: Preprocessing = field(default_factory=Preprocessing)

    def __post_init__(self) -> None:
        for name, values in {"x": self.x, **self._get_columns()}.items():
            object.__setattr__(self, name, np.asarray(values))
        object.__setattr__(self, "y", _require_integers(self.y, "y"))
        object.__setattr__(self, "classes", tuple(self.classes))
        if self.x.ndim not in (3, 4):
            raise TritflowError(f"x: expected N x H x W (x C), got {format_shape(self.x.shape)}")
        check_frame_values(self.x)
        for name, values in self._get_columns().items():
            if values.shape != (len(self),):
                raise TritflowError(
                    f"{name}: expected {len(self)} entries, one per frame of x, "
                    f"got {format_shape(values.shape)}"
                )
        if not 0 <= self.y.min() <= self.y.max() < len(self.classes):
            raise TritflowError(
                f"y: expected labels from 0 to {len(self.classes) - 1} for {len(self.classes)} "
                f"classes, got {self.y.min()} to {self.y.max()}; if they count from 1, "
                "pass --label-base 1"
            )
        if self.groups is not None and (self.groups != self.groups).any():
            raise TritflowError("groups: expected a group for every frame, got NaN")
        if len(set(self.classes)) < len(self.classes):
            raise TritflowError(f"classes: expected distinct names, got {', '.join(self.classes)}")
        if self.split is not None:
            if unknown := set(self.split.tolist()) - _SPLIT_PATTERNS.keys():
                raise TritflowError(f"split: expected train, validation or test, got {unknown}")
            if self.fold is None and len(set(self.split)) > 1:
                names = list(_SPLIT_PATTERNS)
                indices = [names.index(name) for name in self.split]
                object.__setattr__(self, "fold", np.unique(indices, return_inverse=True)[1])

    def __len__(self) -> int:
        return len(self.x)

    def subset(self, index: np.ndarray) -> Dataset:
        """Return the frames that an index array or a mask selects, with the same classes."""
        columns: dict[str, Any] = {name: v[index] for name, v in self._get_columns().items()}
        return replace(self, x=self.x[index], **columns)

    def describe_frame(self, index: int) -> str:
        return f"frame {index}" if self.source is None else f"{self.source[index]} (frame {index})"

    def create_metadata(self) -> dict[str, str]:
        """Return what a model trained on these frames stores, to read and check its input."""
        return {
            METADATA_KEY: fit_activity_thresholds(self.preprocessing, self.x).to_json(),
            STATISTICS_KEY: encode_statistics(self.x),
        }

    def save(self, path: PathLike) -> None:
        arrays: dict[str, Any] = {
            "x": self.x,
            "classes": np.array(self.classes),
            "simulated": self.simulated,
            "preprocessing": self.preprocessing.to_json(),
            "format_version": FORMAT_VERSION,
        }
        for key, name in _COLUMN_FIELDS_BY_KEY.items():
            if (values := getattr(self, name)) is not None:
                arrays[key] = values
        if self.label_bases:
            arrays["label_bases"] = self.label_bases
        with atomic_file(path) as temporary_path, temporary_path.open("wb") as file:
            np.savez(file, **arrays)

    @classmethod
    def from_arrays(
        cls, arrays: Mapping[str, np.ndarray], label_bases: tuple[int, ...] = ()
    ) -> Dataset:
        """Convert the arrays of a data set file. `y` may contain names, or any integers.

        `label_bases` holds the numbers from which those integers may count; the default is 0.
        """
        preprocessing = _parse_preprocessing(arrays)
        keys = [*_COLUMN_FIELDS_BY_KEY, "classes"]
        vectors = {key: _decode_vector(arrays[key]) for key in keys if key in arrays}
        if "format_version" in arrays:  # Tritflow wrote it, so `y` counts from 0.
            stored_bases = _require_integers(np.ravel(arrays.get("label_bases", ())), "label_bases")
            label_bases = tuple(stored_bases.tolist())
        elif label_bases and "classes" in vectors and vectors["y"].dtype.kind != "U":
            labels = _require_integers(vectors["y"], "y")
            base = infer_label_base(
                np.unique(labels).tolist(), vectors["classes"].size, label_bases
            )
            vectors["y"], label_bases = labels - base, (base,)
        y, classes = _index_labels(vectors["y"], vectors.get("classes"))
        if "source" in vectors and vectors["source"].shape != y.shape:
            del vectors["source"]  # The user's description of the whole data set.
        return cls(
            x=np.ascontiguousarray(arrays["x"], arrays["x"].dtype.newbyteorder("=")),
            y=y,
            classes=classes,
            groups=vectors.get("groups"),
            fold=_require_integers(vectors["fold"], "fold") if "fold" in vectors else None,
            source=vectors.get("source"),
            split=_parse_splits(vectors.get("split"), len(y)),
            window_start=vectors.get("window_start") if preprocessing.seconds else None,
            label_bases=label_bases,
            simulated=bool(np.any(arrays.get("simulated", False))),
            preprocessing=preprocessing,
        )

    def _get_columns(self) -> dict[str, np.ndarray]:
        columns = {name: getattr(self, name) for name in _COLUMN_FIELDS_BY_KEY.values()}
        return {name: values for name, values in columns.items() if values is not None}


def parse_split_name(name: str) -> str | None:
    """Return "train", "validation" or "test" for a spelling such as "Training_set" or "dev"."""
    affix = "data|dataset|set|split|images|files|frames"
    for split, pattern in _SPLIT_PATTERNS.items():
        if re.fullmatch(f"(({affix})[ _-]?)?({pattern})([ _-]?({affix}))?", name, re.IGNORECASE):
            return split
    return None


def are_numerals(names: Iterable[str]) -> bool:
    return all(re.fullmatch(r"-?[0-9]+", name) for name in names)


def infer_label_base(labels: Collection[int], class_count: int, bases: tuple[int, ...]) -> int:
    """Return the one of `bases` from which `labels` can count `class_count` classes."""
    low, high = min(labels, default=0), max(labels, default=0)
    valid = [base for base in bases if base <= low and high < base + class_count]
    if len(valid) > 1:
        raise TritflowError(
            f"the labels {low} to {high} could count the {class_count} classes from 0 or from 1; "
            "pass --label-base 0 or --label-base 1"
        )
    if not valid:
        expected = " or ".join(f"{base} to {base + class_count - 1}" for base in bases)
        hint = "; if they count from 1, pass --label-base 1" if low and high == class_count else ""
        raise TritflowError(f"expected labels from {expected}, got {low} to {high}{hint}")
    return valid[0]


def _parse_splits(values: np.ndarray | None, frame_count: int) -> np.ndarray | None:
    """A `split` array that does not name a split for each frame is unrelated, and is ignored."""
    if values is None or values.shape != (frame_count,) or values.dtype.kind != "U":
        return None
    splits = {name: parse_split_name(name) for name in set(values.tolist())}
    return np.array([splits[name] for name in values]) if all(splits.values()) else None


def _parse_preprocessing(arrays: Mapping[str, np.ndarray]) -> Preprocessing:
    """Return the preprocessing that was already applied to the frames of a data set file."""
    version = _require_integers(arrays.get("format_version", np.array(0)), "format_version")
    check_format_version("data set", int(version.max(initial=0)), FORMAT_VERSION)
    text = str(arrays.get("preprocessing", ""))  # Anything but JSON is the user's own comment.
    return Preprocessing.from_json(text) if text.startswith("{") else Preprocessing()


def check_frame_values(frames: np.ndarray, first_index: int = 0) -> None:
    if frames.dtype.kind not in "buif":
        raise TritflowError(f"frames: expected real numbers, got {frames.dtype.name}")
    if not frames.size:
        raise TritflowError("expected at least one frame, got no frames")
    if frames.dtype.kind == "f" and not np.isfinite([frames.min(), frames.max()]).all():
        index = int(np.isfinite(frames).reshape(len(frames), -1).all(axis=1).argmin())
        actual = "NaN" if np.isnan(frames[index]).any() else "an infinite value"
        raise TritflowError(f"frame {first_index + index}: expected finite values, got {actual}")


def normalize_name(name: str) -> str:
    """Return `name` in Unicode NFC, as macOS decomposes the accents in file names."""
    return unicodedata.normalize("NFC", name.encode(errors="backslashreplace").decode())


def _decode_vector(values: np.ndarray) -> np.ndarray:
    """MATLAB has only rows and columns, and HDF5 exports hold text as bytes."""
    values = np.atleast_1d(values.squeeze())
    return np.char.decode(values, "utf-8", "replace") if values.dtype.kind == "S" else values


def _require_integers(values: np.ndarray, name: str) -> np.ndarray:
    if values.dtype.kind not in "buif" or not (np.isfinite(values) & (values % 1 == 0)).all():
        raise TritflowError(f"{name}: expected integers, got other {values.dtype.name} values")
    return values.astype(np.int64)


def _index_labels(y: np.ndarray, names: np.ndarray | None) -> tuple[np.ndarray, tuple[str, ...]]:
    if y.ndim != 1:
        raise TritflowError(f"y: expected one label per frame, got {format_shape(y.shape)}")
    is_text = y.dtype.kind == "U"
    if not is_text:
        y = _require_integers(y, "y")
    if names is None:
        names, y = np.unique(y, return_inverse=True)
    elif is_text:
        indices = {name: index for index, name in enumerate(names.tolist())}
        if unknown := set(y.tolist()) - set(indices):
            raise TritflowError(f"y: expected names from classes, got the label '{min(unknown)}'")
        y = np.array([indices[name] for name in y.tolist()], np.int64)
    return y, tuple(normalize_name(str(name)) for name in names)
