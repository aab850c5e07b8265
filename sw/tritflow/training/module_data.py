"""Converts the data of a float PyTorch module to a `Dataset` with a class for each output."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.utils import data as torch_data

from tritflow.data import Dataset
from tritflow.runtime.dataset import are_numerals
from tritflow_common.errors import TritflowError

_BATCH_SIZE = 256


def is_torch_data(data: Any) -> bool:
    """Whether `data` is channels first, with labels that are indices of the module's outputs."""
    return not isinstance(data, Dataset | str | os.PathLike)


def collate_examples(examples: Any, module: nn.Module) -> Dataset:
    """Convert `(inputs, labels)`, or a torch data set or loader of such pairs, to frames.

    Inputs are channels-first, as `module` takes them.
    """
    batches = _list_batches(examples)
    if not batches or not all(isinstance(b, tuple | list) and len(b) == 2 for b in batches):
        raise TritflowError(
            "expected a Dataset, a path, (inputs, labels), or a torch data set or loader of "
            f"such pairs, got {type(examples).__name__}"
        )
    try:
        x, y = (
            np.concatenate(list(map(_to_array, column))) for column in zip(*batches, strict=True)
        )
    except (TypeError, ValueError, RuntimeError) as error:
        raise TritflowError(f"expected arrays of inputs and class indices: {error}") from error
    y = y[:, 0] if y.shape[1:] == (1,) else y  # As a binary cross-entropy takes them.
    if not 2 <= x.ndim <= 4 or y.shape != x.shape[:1] or y.dtype.kind not in "buif":
        raise TritflowError(
            "expected inputs of 2 to 4 axes and one class index for each, "
            f"got shapes {x.shape} and {y.shape}, and {y.dtype.name} labels"
        )
    has_one_channel = any(
        isinstance(layer, nn.Conv2d) and layer.in_channels == 1 for layer in module.modules()
    )
    if x.ndim == 2 or (x.ndim == 3 and has_one_channel):
        x = x[:, None]
    frames = np.moveaxis(x[:, :, None] if x.ndim == 3 else x, 1, 3)
    return Dataset(x=frames, y=y, classes=tuple(map(str, range(int(y.max(initial=0)) + 1))))


def choose_class_names(
    dataset: Dataset, classes: Sequence[str], class_count: int
) -> tuple[str, ...]:
    """Return a name for each of a module's outputs: `classes`, or else those of `dataset`."""
    is_numeric = are_numerals(dataset.classes) and len(dataset.classes) != class_count
    default_names = range(class_count) if is_numeric else dataset.classes
    names = tuple(map(str, classes)) or tuple(map(str, default_names))
    if len(names) != class_count:
        raise TritflowError(
            f"classes: expected a name for each of the module's {class_count} outputs, "
            f"got {len(names)}"
        )
    return names


def relabel_dataset(dataset: Dataset, names: tuple[str, ...], *, by_index: bool) -> Dataset:
    """Give `dataset` the classes `names`. Its own match by name, or else are numeric indices."""
    labels = dataset.classes
    if not by_index and set(labels) <= set(names):
        indices = [names.index(label) for label in labels]
    elif are_numerals(labels) and all(0 <= int(label) < len(names) for label in labels):
        indices = list(map(int, labels))
    else:
        expected = f"from 0 to {len(names) - 1}" if by_index else f"among {', '.join(names)}"
        actual = labels[-1] if by_index else ", ".join(labels)
        raise TritflowError(f"expected labels {expected}, for the module's outputs, got {actual}")
    return replace(dataset, y=np.array(indices)[dataset.y], classes=names)


def _list_batches(examples: Any) -> list[Any]:
    """Ignore a loader's `shuffle` and `drop_last`, so that every call reads the same frames."""
    if isinstance(examples, torch_data.Dataset):
        return list(torch_data.DataLoader(examples, _BATCH_SIZE))
    if not isinstance(examples, torch_data.DataLoader):
        return [examples]
    if examples.batch_size and not isinstance(examples.dataset, torch_data.IterableDataset):
        indices, collate = sorted(examples.sampler), examples.collate_fn
        examples = torch_data.DataLoader(
            examples.dataset, examples.batch_size, sampler=indices, collate_fn=collate
        )
    return list(examples)


def _to_array(values: Any) -> np.ndarray:
    return values.numpy(force=True) if isinstance(values, torch.Tensor) else np.asarray(values)
