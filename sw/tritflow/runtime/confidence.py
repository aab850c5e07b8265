"""Converts logits to classes and confidences."""

from collections.abc import Mapping, Sequence

import numpy as np

OUTPUT_FUNCTION_KEY = "tritflow.output_function"


def list_class_names(logit_names: Sequence[str]) -> tuple[str, ...]:
    """Return the classes that `classify_logits` indexes. A single logit separates two classes."""
    if len(logit_names) > 1:
        return tuple(logit_names)
    [name] = logit_names
    return ("0", "1") if name in ("0", "1") else (f"not {name}", name)


def classify_logits(
    logits: np.ndarray, metadata: Mapping[str, str]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the class index and its probability for each row of N x outputs real `logits`.

    The class is that of the first largest logit, or for a single logit 1 if it is positive. The
    probability is a sigmoid if there is one logit or the model's `metadata` says that it ended
    in one, and otherwise a softmax.
    """
    if logits.shape[1] == 1:
        return (logits[:, 0] > 0).astype(np.intp), _compute_sigmoid(np.abs(logits[:, 0]))
    indices = logits.argmax(axis=1)
    max_logits = np.take_along_axis(logits, indices[:, None], axis=1)
    if metadata.get(OUTPUT_FUNCTION_KEY) == "Sigmoid":
        return indices, _compute_sigmoid(max_logits[:, 0])
    return indices, 1 / np.exp(logits - max_logits).sum(axis=1)


def _compute_sigmoid(values: np.ndarray) -> np.ndarray:
    return np.exp(-np.logaddexp(0, -values))  # This form cannot overflow.
