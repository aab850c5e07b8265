"""The constants with which the board finds a frame's class, and how its LEDs show it."""

from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np

from tritflow_hw.integers import get_bit_width, get_signed_bit_width
from tritflow_ir.network import Network

MAX_CLASS_COUNT = 255  # Bounds the tables of scales and offsets.
_MULTIPLIER_WIDTH = 16


@dataclass(frozen=True, kw_only=True)
class ClassDisplay:
    """A logit's code is its integer plus `2**(code_width - 1)`.

    Its score is `2 * multipliers[i] * code + biases[i]` modulo `2**score_width`, or the code if
    there are no `multipliers`. `threshold` is the score of a real logit of zero, if there is one
    logit. Class `i` lights LED `i` if `is_one_hot`, and otherwise shows `i + 1` in binary.
    """

    is_one_hot: bool
    index_width: int
    code_width: int
    score_width: int
    threshold: int
    multipliers: tuple[int, ...] = ()
    biases: tuple[int, ...] = ()


def plan_class_display(network: Network, led_count: int) -> ClassDisplay | None:
    """Return None if `led_count` LEDs cannot tell the classes apart."""
    logit_count = network.output_count
    class_count = max(2, logit_count)
    if class_count > min(2**led_count - 1, MAX_CLASS_COUNT):
        return None
    bounds = network.traces[-1].output_bounds
    code_width = get_signed_bit_width(bounds.low.min(), bounds.high.max())
    display = ClassDisplay(
        is_one_hot=class_count <= led_count,
        index_width=get_bit_width(class_count - 1),
        code_width=code_width,
        score_width=code_width,
        threshold=2 ** (code_width - 1),
    )
    scales, offsets = (
        [Fraction(value) for value in np.broadcast_to(constant, logit_count).tolist()]
        for constant in (network.output_scale, network.output_offset)
    )
    common_offset = offsets[0] if logit_count > 1 else 0
    if scales[0] > 0 and set(scales) == {scales[0]} and set(offsets) == {common_offset}:
        return display
    return _add_score_tables(display, scales, offsets)


def list_display_modules(display: ClassDisplay) -> list[str]:
    return ["tritflow_argmax", *(["tritflow_logit_score"] if display.multipliers else [])]


def _add_score_tables(
    display: ClassDisplay, scales: list[Fraction], offsets: list[Fraction]
) -> ClassDisplay:
    """Express the real logits in one fixed-point unit, shifted so that no score is negative."""
    max_magnitude = 2 ** (display.code_width - 1)
    reference = max(map(abs, scales)) or max(map(abs, offsets)) or 1
    unit = Fraction(reference, 2**_MULTIPLIER_WIDTH)
    multipliers = [round(scale / (2 * unit)) for scale in scales]
    centres = [round(offset / unit) for offset in offsets]
    extremes = [0] if len(scales) == 1 else []
    for multiplier, centre in zip(multipliers, centres, strict=True):
        extremes += [centre + 2 * sign * multiplier * max_magnitude for sign in (-1, 1)]
    min_score = min(extremes)
    score_width = get_bit_width(max(extremes) - min_score)
    biases = [
        centre - 2 * multiplier * max_magnitude - min_score
        for multiplier, centre in zip(multipliers, centres, strict=True)
    ]
    return replace(
        display,
        score_width=score_width,
        threshold=-min_score % 2**score_width,
        multipliers=tuple(value % 2**score_width for value in multipliers),
        biases=tuple(value % 2**score_width for value in biases),
    )
