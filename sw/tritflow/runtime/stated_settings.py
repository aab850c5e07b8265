"""Radar settings that a file states beside its samples: scalars, or a table's title lines."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping

import numpy as np

from tritflow_common.errors import TritflowError

_NAME_PATTERNS = {
    "rate": "fs|rate|adc_?rate|sampl(e|ing)_?(rate|freq|frequency)",
    "chirp_rate": "prf|chirps_per_second",  # Not chirp_rate, which often means the slope.
    "samples_per_chirp": "nts|(n|num)?_?(samples_?per_?(chirp|sweep)|adc_?samples)",
    "bandwidth": "bw|bandwidth",
    "carrier_frequency": "fc|(carrier|cent(er|re))_?freq(uency)?",
}
_TITLE_LINE = re.compile(
    r"""^[#%" ]*(?P<name>[a-z][a-z_ ]*?)\ *([(\[](?P<unit>[kmg]?)hz[)\]])?[" ]*[:=,;\t][" ,;\t]*
    (?P<value>\d+\.?\d*(e[-+]?\d+)?)\ *((?P<suffix>[kmg]?)hz)?[" ,;\t]*$""",
    re.IGNORECASE | re.MULTILINE | re.VERBOSE,
)
_TITLE_CHARACTERS = 2**11
_PREFIX_FACTORS = {"": 1, "k": 1e3, "m": 1e6, "g": 1e9}
_TOLERANCE = 1e-3

Scalars = Mapping[str, float]


def collect_scalars(arrays: Mapping[str, np.ndarray]) -> dict[str, float]:
    return {
        name: float(array.item())
        for name, array in arrays.items()
        if array.size == 1 and array.dtype.kind in "uif"
    }


def extract_title_scalars(text: str) -> tuple[str, dict[str, float]]:
    """Return `text` with title lines such as `Sample rate: 2 kHz` left blank, and their values."""
    scalars = {}

    def extract_scalar(line: re.Match[str]) -> str:
        name = line["name"].replace(" ", "_")
        if not any(select_scalars({name: 0}, setting) for setting in _NAME_PATTERNS):
            return line[0]
        prefix = (line["unit"] or line["suffix"] or "").lower()
        scalars[name] = float(line["value"]) * _PREFIX_FACTORS[prefix]
        return ""

    end = text.rfind("\n", 0, _TITLE_CHARACTERS) + 1
    head = _TITLE_LINE.sub(extract_scalar, text[:end])
    return head + text[end:] if scalars else text, scalars


def select_scalars(scalars: Scalars, setting: str) -> dict[str, float]:
    """Return the `scalars` that have a usual name of `setting`, also as a structure's field."""
    pattern = re.compile(rf"(.*[.:])?({_NAME_PATTERNS[setting]})(_?hz)?", re.IGNORECASE)
    return {name: value for name, value in scalars.items() if pattern.fullmatch(name)}


def resolve_setting(scalars: Scalars, setting: str, option: float | None) -> float | None:
    """Return the user's `option` or the file's value of `setting`, which must agree."""
    for name, value in select_scalars(scalars, setting).items():
        if not 0 < value < math.inf:
            description = "sample rate" if setting == "rate" else "value"
            raise TritflowError(f"{name}: expected a {description} above 0, got {value:g}")
        option = option or value
        if abs(value / option - 1) > _TOLERANCE:
            raise TritflowError(
                f"{name} is {value:g}, but --{setting.replace('_', '-')} is {option:g}"
            )
    return option
