"""The compiler's LUT estimate, for training, which may not import the compiler."""

import math
from dataclasses import dataclass
from numbers import Integral

from tritflow.data import Dataset
from tritflow.training.area_budget import AreaBudget, LutEstimate
from tritflow.training.record import BudgetRecord
from tritflow_common.errors import TritflowError
from tritflow_common.logs import get_logger
from tritflow_ir.network import Network

logger = get_logger(__name__)

_ESTIMATE_MARGIN = 0.1  # The documented bound on the estimate's error against Yosys.


@dataclass(frozen=True)
class CompilerEstimator:
    """Estimates the smallest design within `cycles_per_frame`, with no DSP."""

    cycles_per_frame: int

    def __call__(self, network: Network) -> LutEstimate:
        from tritflow_hw.backends.dataflow.design import Design  # Most runs need no compiler.
        from tritflow_hw.backends.selection import DesignSelector
        from tritflow_hw.target.board import DEFAULT_BOARD, load_board

        selector = DesignSelector(network, load_board(DEFAULT_BOARD), max_dsp=0)
        design = selector.find_smallest_design(self.cycles_per_frame)
        layers = design.layers if isinstance(design, Design) else ()
        by_layer = {layer.op.trace.layer.name: layer.resources.luts for layer in layers}
        return LutEstimate(design.resources.luts, by_layer)


def create_area_budget(
    max_luts: int | None, cycles_per_frame: int | None, data: Dataset
) -> AreaBudget | None:
    """Validate these arguments of `train`. The default rate is one pixel of `data` per cycle."""
    for name, value in {"max_luts": max_luts, "cycles_per_frame": cycles_per_frame}.items():
        if value is not None and not (isinstance(value, Integral) and value > 0):
            raise TritflowError(f"{name}: expected an integer above 0, got {value!r}")
    if max_luts is None:
        if cycles_per_frame is not None:
            raise TritflowError("cycles_per_frame: expected with max_luts, got it alone")
        return None
    cycles = int(cycles_per_frame or math.prod(data.x.shape[1:3]))
    return AreaBudget(
        max_luts=int(max_luts),
        cycles_per_frame=cycles,
        margin=_ESTIMATE_MARGIN,
        estimate_luts=CompilerEstimator(cycles),
    )


def describe_budget(budget: AreaBudget | None, luts: int | None) -> BudgetRecord | None:
    """Return the record of a model whose estimate is `luts`, and warn if it missed `budget`."""
    if budget is None or luts is None:
        return None
    record = BudgetRecord(
        max_luts=budget.max_luts,
        cycles_per_frame=budget.cycles_per_frame,
        luts=luts,
        is_met=luts <= budget.max_estimate,
    )
    if not record.is_met:
        logger.warning(
            f"max_luts: the smallest model reached an estimate of {luts:,} LUTs, but "
            f"{budget.max_luts:,} after synthesis needs at most {budget.max_estimate:,}"
        )
    return record
