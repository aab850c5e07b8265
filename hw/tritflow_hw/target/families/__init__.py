"""The registry of device families. A board's `family` key names one of them."""

from tritflow_hw.target.families.ecp5 import ECP5
from tritflow_hw.target.families.generic import GENERIC
from tritflow_hw.target.families.gowin import GOWIN_GW2A
from tritflow_hw.target.families.ice40 import ICE40
from tritflow_hw.target.families.xilinx import ARTIX_7, ZYNQ_7000, ZYNQ_ULTRASCALE

FAMILIES = {
    family.name: family
    for family in (ARTIX_7, ECP5, GENERIC, GOWIN_GW2A, ICE40, ZYNQ_7000, ZYNQ_ULTRASCALE)
}
