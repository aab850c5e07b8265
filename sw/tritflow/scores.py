"""Classification metrics: accuracy and confusion matrices."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from tritflow_common.tables import format_table


def compute_accuracy(true_labels: ArrayLike, predicted_labels: ArrayLike) -> float:
    """Return the percentage of correct labels."""
    return 100 * float(np.mean(np.asarray(true_labels) == predicted_labels))


def compute_confusion_matrix(
    true_labels: ArrayLike, predicted_labels: ArrayLike, class_count: int
) -> np.ndarray:
    """Return frame counts, with a row for each true class and a column for each predicted one."""
    counts = np.zeros((class_count, class_count), np.int64)
    np.add.at(counts, (np.asarray(true_labels), np.asarray(predicted_labels)), 1)
    return counts


def format_confusion_matrix(matrix: ArrayLike, class_names: Sequence[str]) -> str:
    """Return `matrix` as a table, with each class's recall."""
    rows = [["true \\ predicted", *class_names, "recall"]]
    for index, counts in enumerate(np.asarray(matrix)):
        recall = f"{counts[index] / counts.sum():.1%}" if counts.any() else "-"
        rows.append([class_names[index], *map(str, counts), recall])
    return format_table(rows)
