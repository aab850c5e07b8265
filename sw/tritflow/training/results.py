"""Training results: model sizes and scores. This module does not import torch."""

from dataclasses import dataclass
from math import ceil
from typing import Any

import numpy as np

from tritflow.data import Dataset
from tritflow.scores import compute_accuracy, compute_confusion_matrix
from tritflow.training.architecture import TERNARY_BITS
from tritflow.training.record import BudgetRecord
from tritflow_ir.activations import Requantiser
from tritflow_ir.network import Network
from tritflow_ir.ops import WeightedOperation
from tritflow_ir.types import get_max_magnitude

_BIAS_BITS, _SHIFT_BITS = 23, 5
_MAX_THUMBNAIL_SIDE, _MAX_THUMBNAIL_COUNT = 64, 32


@dataclass(frozen=True)
class ModelSize:
    """`total_bytes` adds biases and requantisers' constants to the packed weights."""

    weight_count: int
    sparsity: float
    addition_count: int
    weight_bytes: int
    total_bytes: int
    is_ternary: bool

    @classmethod
    def from_network(cls, network: Network) -> ModelSize:
        weight_count = nonzero_count = addition_count = weight_bits = constant_bits = 0
        for node in network.traces:
            layer, shape = node.layer, node.output_shape
            if isinstance(layer, WeightedOperation):
                count = int(np.count_nonzero(layer.weights))
                weight_count += layer.weights.size
                bit_width = max(TERNARY_BITS, layer.weight_type.max_magnitude.bit_length() + 1)
                weight_bits += layer.weights.size * bit_width
                nonzero_count += count
                addition_count += count * shape.rows * shape.columns
                constant_bits += _BIAS_BITS * shape.channels
            if isinstance(requantiser := layer.activation, Requantiser):
                bit_width = int(requantiser.multiplier.max()).bit_length()
                if requantiser.offset.any():
                    bit_width += (
                        get_max_magnitude(requantiser.offset).bit_length() + 1
                    )  # With the sign.
                constant_bits += (bit_width + _SHIFT_BITS) * shape.channels
        weight_bytes = ceil(weight_bits / 8)
        total_bytes = weight_bytes + ceil(constant_bits / 8)
        sparsity = 1 - nonzero_count / weight_count
        is_ternary = weight_bits == TERNARY_BITS * weight_count
        return cls(weight_count, sparsity, addition_count, weight_bytes, total_bytes, is_ternary)

    def __str__(self) -> str:
        return (
            f"{self.weight_count:,} {'ternary ' * self.is_ternary}weights, "
            f"{self.sparsity:.0%} zeros, {self.addition_count:,} "
            f"{'additions' if self.is_ternary else 'products'} per frame; "
            f"{self.weight_bytes:,} bytes of weights, {self.total_bytes:,} in total"
        )


@dataclass(frozen=True)
class Score:
    """Accuracies, in per cent, and confusion matrices of both models on held-out frames."""

    groups: list[Any]
    frame_count: int
    fp32: float
    integer: float
    fp32_confusion: list[list[int]]
    confusion: list[list[int]]

    @classmethod
    def from_test_data(cls, network: Network, fp32_labels: np.ndarray, test_data: Dataset) -> Score:
        labels = network.run(network.quantise(test_data.x)).argmax(axis=1)
        class_count = len(test_data.classes)
        return cls(
            groups=[] if test_data.groups is None else np.unique(test_data.groups).tolist(),
            frame_count=len(test_data),
            fp32=compute_accuracy(test_data.y, fp32_labels),
            integer=compute_accuracy(test_data.y, labels),
            fp32_confusion=compute_confusion_matrix(test_data.y, fp32_labels, class_count).tolist(),
            confusion=compute_confusion_matrix(test_data.y, labels, class_count).tolist(),
        )

    def to_json(self) -> dict[str, Any]:
        """Return the `holdout` record that a model file stores."""
        return {
            "groups": self.groups,
            "frames": self.frame_count,
            "fp32": self.fp32,
            "integer": self.integer,
            "fp32_confusion": self.fp32_confusion,
            "confusion": self.confusion,
        }


@dataclass(frozen=True)
class CrossValidation:
    """A score and a model size for each fold, and the outcome of any area budget."""

    settings: dict[str, Any]
    classes: tuple[str, ...]
    scores: tuple[Score, ...]
    sizes: tuple[ModelSize, ...]
    budgets: tuple[BudgetRecord, ...] = ()

    @property
    def fp32(self) -> list[float]:
        return [score.fp32 for score in self.scores]

    @property
    def integer(self) -> list[float]:
        return [score.integer for score in self.scores]

    @property
    def confusions(self) -> dict[str, list[list[int]]]:
        """Each model's confusion matrix over all folds."""
        return {
            "fp32": np.sum([score.fp32_confusion for score in self.scores], axis=0).tolist(),
            "integer": np.sum([score.confusion for score in self.scores], axis=0).tolist(),
        }

    def to_json(self) -> dict[str, Any]:
        return {
            "fp32": self.fp32,
            "integer": self.integer,
            "frames": [score.frame_count for score in self.scores],
            "weights": [size.weight_count for size in self.sizes],
            "sparsity": [size.sparsity for size in self.sizes],
            "additions": [size.addition_count for size in self.sizes],
            "weight_bytes": [size.weight_bytes for size in self.sizes],
            "total_bytes": [size.total_bytes for size in self.sizes],
            "budgets": [budget.to_dict() for budget in self.budgets],
            "classes": self.classes,
            "confusion": self.confusions,
            **self.settings,
        }


def create_class_thumbnails(network: Network, data: Dataset) -> list[list[list[int]]]:
    """Return, for the report, each class's first frame: channel 0, quantised and subsampled."""
    rows, columns = (ceil(side / _MAX_THUMBNAIL_SIDE) for side in network.input_shape[:2])
    first_indices = (np.flatnonzero(data.y == label)[:1] for label in range(len(data.classes)))
    return [
        network.quantise(data.x[index])[0, ::rows, ::columns, 0].tolist() if len(index) else []
        for index, _ in zip(first_indices, range(_MAX_THUMBNAIL_COUNT), strict=False)
    ]
