"""Replaces the board's `python3`: runs a script with the emulated device as pynq's only one."""

import runpy
import sys
from pathlib import Path

import pynq

from tritflow_sim.emulator.board.device import EmulatedDevice

pynq.Device._devices = [EmulatedDevice()]  # With the list filled in, pynq probes for no others.
del sys.argv[0]
# The driver beside the emulated bitstream must take precedence over a copy beside the script.
sys.path[:1] = [str(Path(__file__).parents[3]), str(Path(sys.argv[0]).absolute().parent)]
runpy.run_path(sys.argv[0], run_name="__main__")
