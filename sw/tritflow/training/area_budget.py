"""An area budget, and the interface through which training consults the compiler."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from tritflow_ir.network import Network


class LutEstimate(NamedTuple):
    """`by_layer` is keyed by layer name, and is empty if the layers share their hardware."""

    total: int
    by_layer: Mapping[str, int]


LutEstimator = Callable[[Network], LutEstimate]


@dataclass(frozen=True, kw_only=True)
class AreaBudget:
    """`max_luts` limits the synthesised count, which may exceed the estimate by `margin` of it."""

    max_luts: int
    cycles_per_frame: int
    margin: float
    estimate_luts: LutEstimator

    @property
    def max_estimate(self) -> int:
        return int(self.max_luts / (1 + self.margin))
