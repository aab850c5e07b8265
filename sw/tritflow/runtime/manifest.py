"""The driver's view of a build's `manifest.json`, without the host's validation library."""

from collections.abc import Mapping
from typing import Any

from tritflow_ir.quantiser import InputQuantiser, to_tuples


def create_quantiser(manifest: Mapping[str, Any]) -> InputQuantiser:
    """`input_steps` and `input_dtype` are optional keys."""
    return InputQuantiser(
        scale=to_tuples(manifest["input_scale"]),
        zero_point=to_tuples(manifest["input_zero_point"]),
        low=manifest["input_low"],
        high=manifest["input_high"],
        rounding=manifest["input_rounding"],
        bipolar=manifest["input_bipolar"],
        steps=to_tuples(manifest.get("input_steps", ())),
        dtype=manifest.get("input_dtype", "float32"),
    )
