"""The interface that every back end implements."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from tritflow_hw.build import Build
from tritflow_hw.engine_parameters import EngineParameters
from tritflow_hw.manifest import Manifest
from tritflow_hw.target.board import Board
from tritflow_ir.network import Network
from tritflow_ir.types import Integers

ARCHITECTURES = ("auto", "dataflow", "sequential")


class SimulationResult(Protocol):
    @property
    def logits(self) -> Integers: ...

    @property
    def cycles_per_frame(self) -> int | None: ...

    @property
    def latency_cycles(self) -> int | None: ...


@dataclass(frozen=True, kw_only=True)
class CompileRequest:
    """At most one of `max_cycles_per_frame`, `fastest`, `engine` and `hls_directory` is set.

    `simulate_frames` runs quantised frames through a build. The caller supplies it, because the
    simulators are in a package above this one.
    """

    network: Network
    board: Board
    simulate_frames: Callable[[Build, Integers], SimulationResult]
    max_cycles_per_frame: int | None = None
    fastest: bool = False
    max_dsp: int | None = None
    architecture: str = "auto"
    loadable: bool = False
    engine: EngineParameters | None = None
    hls_directory: Path | None = None


class Backend(Protocol):
    def supports_request(self, request: CompileRequest) -> bool:
        """Whether `request` selects this back end."""

    def write_rtl(self, request: CompileRequest, output_directory: Path) -> Manifest:
        """Write the top module and all of its sources, and return the build's manifest."""
