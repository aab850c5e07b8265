"""Any device: the RTL instantiates no primitive. Area is estimated and counted as on 7-series."""

from dataclasses import replace

from tritflow_hw.target.families.xilinx import ZYNQ_7000

_COST_MODEL = ZYNQ_7000.cost_model

GENERIC = replace(
    ZYNQ_7000,
    name="generic",
    vendor=None,
    platform=None,
    cost_model=replace(_COST_MODEL, cells=replace(_COST_MODEL.cells, primitive_library=None)),
)
