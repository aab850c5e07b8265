"""The host's conversion of data to a network's input integers. Runs on boards too."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

# QONNX's rounding modes. UP and HALF_UP go away from zero; ROUND sends ties to even.
ROUNDERS: dict[str, Callable[[Any], Any]] = {
    "ROUND": np.rint,
    "FLOOR": np.floor,
    "CEIL": np.ceil,
    "DOWN": np.trunc,
    "UP": lambda x: np.sign(x) * np.ceil(np.abs(x)),
    "HALF_UP": lambda x: np.sign(x) * np.floor(np.abs(x) + 0.5),
    "HALF_DOWN": lambda x: np.sign(x) * np.ceil(np.abs(x) - 0.5),
}

# A number, or nested tuples that broadcast against rows x columns x channels.
Constant = float | tuple[Any, ...]
Step = tuple[str, Constant]


def _count_thresholds(values: np.ndarray, table: np.ndarray) -> np.ndarray:
    """`table` has an ascending row for each channel, or one row for all of them."""
    rows = np.broadcast_to(table, (values.shape[-1], table.shape[-1]))
    counts = [np.searchsorted(row, values[..., index], "right") for index, row in enumerate(rows)]
    return np.stack(counts, axis=-1).astype(values.dtype)


# The elementwise operations that a source graph may apply to its input, by their ONNX names.
STEP_FUNCTIONS: dict[str, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
    "Add": np.add,
    "Mul": np.multiply,
    "Div": np.divide,
    "Max": np.maximum,
    "Min": np.minimum,
    "Round": lambda values, unused: np.rint(values),
    "MultiThreshold": _count_thresholds,
}


@dataclass(frozen=True)
class InputQuantiser:
    """`clamp(round(x / scale + zero_point), low, high)`, or its sign if `bipolar` (0 gives +1).

    Real data lands on rounding ties, where the result depends on the order and precision of the
    operations. So `steps` lists those of the source graph, if they are not just that division and
    addition, and each is computed in `dtype`. The defaults pass bytes unchanged.
    """

    scale: Constant = 1.0
    zero_point: Constant = 0.0
    low: int = 0
    high: int = 255
    rounding: str = "ROUND"
    bipolar: bool = False
    steps: tuple[Step, ...] = ()
    dtype: str = "float32"

    @property
    def signed(self) -> bool:
        return self.low < 0

    @property
    def integer_dtype(self) -> np.dtype:
        """The type of one value at the input port: one byte, or two in little-endian order."""
        fits_byte = self.low >= -128 and self.high < (128 if self.signed else 256)
        return np.dtype(f"<{'i' if self.signed else 'u'}{1 if fits_byte else 2}")

    def list_steps(self) -> list[Step]:
        """Return every operation that precedes the rounding."""
        return list(self.steps) or drop_identity_steps(
            [("Div", self.scale), ("Add", self.zero_point)]
        )

    def __call__(self, frames: np.ndarray) -> np.ndarray:
        """Quantise channels-last frames to `integer_dtype`."""
        steps, dtype = self.list_steps(), self.integer_dtype
        is_full_range = self.high - self.low + 1 == 256**dtype.itemsize
        if not steps and is_full_range and frames.dtype == dtype:
            return frames
        with np.errstate(over="ignore", invalid="ignore"):  # Infinity saturates.
            values = frames.astype(self.dtype, copy=False)
            for name, constant in steps:
                values = STEP_FUNCTIONS[name](values, np.asarray(constant, self.dtype))
            rounded = values if self.bipolar else ROUNDERS[self.rounding](values)
            return self.saturate(rounded).astype(dtype)

    def saturate(self, values: np.ndarray) -> np.ndarray:
        """Map integers outside the quantiser's range into it, as the RTL's input port does."""
        if self.bipolar:
            return np.where(values >= 0, 1, -1).astype(values.dtype)
        return np.clip(values, self.low, self.high)


def drop_identity_steps(steps: list[Step]) -> list[Step]:
    return [step for step in steps if step not in (("Add", 0), ("Mul", 1), ("Div", 1))]


def to_constant(values: np.ndarray) -> Constant:
    """Return the smallest `Constant` that broadcasts to `values`."""
    array = np.asarray(values, np.float64)
    for axis in range(array.ndim):
        first = array.take([0], axis)
        array = first if (array == first).all() else array
    while array.ndim and len(array) == 1:
        array = array[0]
    return to_tuples(array.tolist())


def to_tuples(value: Any) -> Any:
    """Convert nested lists, as JSON gives them, to nested tuples."""
    return tuple(map(to_tuples, value)) if isinstance(value, list) else value
