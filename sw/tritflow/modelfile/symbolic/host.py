"""The input quantiser, from a declared type or from the operations that precede a quantiser."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tritflow_ir.quantiser import InputQuantiser, Step, drop_identity_steps, to_constant
from tritflow_ir.types import Bounds, Shape

MAX_INPUT_BITS = 16
INPUT_TYPE_EXAMPLES = "UINT8, INT4, INT16, FIXED<8,3>, UFIXED<8,0>, BINARY, TERNARY or BIPOLAR"
_LARGE_INPUT = 2.0**80


def parse_input_type(name: str) -> InputQuantiser | None:
    """Return the quantiser that passes the values of a QONNX datatype unchanged, if it has one."""
    if match := re.fullmatch(r"(U?)(?:INT(\d{1,2})|FIXED<(\d{1,2}), ?(-?\d{1,2})>)", name):
        bit_width = int(match[2] or match[3])
        if 1 <= bit_width <= MAX_INPUT_BITS:
            low = 0 if match[1] else -(2 ** (bit_width - 1))
            scale = 2.0 ** (int(match[4] or bit_width) - bit_width)
            return InputQuantiser(scale=scale, low=low, high=low + 2**bit_width - 1)
    return {
        "BINARY": InputQuantiser(high=1),
        "TERNARY": InputQuantiser(low=-1, high=1),
        "BIPOLAR": InputQuantiser(low=-1, high=1, bipolar=True),
    }.get(name)


def fold_host_steps(
    rounding: InputQuantiser, steps: Sequence[Step], shape: Shape
) -> tuple[InputQuantiser, Bounds]:
    """Return the quantiser that applies `steps` and then `rounding`, and each channel's range."""
    steps = drop_identity_steps(list(steps))
    scale, zero_point = _approximate_steps(steps)
    quantiser = replace(rounding, scale=to_constant(scale), zero_point=to_constant(zero_point))
    if steps != quantiser.list_steps():
        quantiser = replace(quantiser, steps=tuple(steps))
    is_per_pixel = any(np.ndim(constant) > 1 for _, constant in steps)
    probes = np.full(shape if is_per_pixel else (1, 1, shape.channels), _LARGE_INPUT)
    extremes = quantiser(np.stack([-probes, probes])).reshape(-1, shape.channels).astype(np.int64)
    if not quantiser.bipolar:
        quantiser = replace(quantiser, low=int(extremes.min()), high=int(extremes.max()))
    return quantiser, Bounds(extremes.min(axis=0), extremes.max(axis=0))


def _approximate_steps(steps: Sequence[Step]) -> tuple[np.ndarray, np.ndarray]:
    """Return the `scale` and `zero_point` of `steps`, apart from clipping and rounding errors."""
    scale, zero_point = np.ones(()), np.zeros(())
    for name, value in steps:
        constant = np.asarray(value)
        if name == "Add":
            zero_point = zero_point + constant
        elif name == "Mul":
            scale, zero_point = scale / np.where(constant, constant, 1), zero_point * constant
        elif name == "Div":
            scale, zero_point = scale * constant, zero_point / constant
        elif name == "MultiThreshold":
            spacing = np.ptp(constant, axis=1) / max(1, constant.shape[1] - 1)
            spacing = np.where(spacing, spacing, 1)
            scale, zero_point = scale * spacing, (zero_point - constant[:, 0]) / spacing + 0.5
    return scale, zero_point
