"""Deployment: the board's files, the Vivado flow, the Vitis adapter and flashing."""

from tritflow_hw.deploy.board_files import write_board_files
from tritflow_hw.deploy.hls_core import write_hls_core

__all__ = ["write_board_files", "write_hls_core"]
