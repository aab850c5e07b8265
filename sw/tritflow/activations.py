"""The public import path of the activations that docs/arithmetic.md specifies."""

from tritflow_ir.activations import Requantiser, Thresholds

__all__ = ["Requantiser", "Thresholds"]
