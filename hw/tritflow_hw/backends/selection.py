"""Chooses between the dataflow design and the sequential engine."""

from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING

from tritflow_common.errors import TritflowError
from tritflow_hw.backends.base import ARCHITECTURES
from tritflow_hw.backends.dataflow.design import Design
from tritflow_hw.backends.dataflow.dse import PARETO_AREA_RATIO, DesignSpaceExplorer
from tritflow_hw.platform.baud_rate import count_transfer_cycles
from tritflow_hw.target.board import Board
from tritflow_ir.network import Network

if TYPE_CHECKING:
    from tritflow_hw.backends.sequential.dse import EngineDesign, EngineExplorer

type AnyDesign = Design | EngineDesign


class DesignSelector:
    """Selects designs of `architecture`, or with "auto" of either, for one network and board."""

    def __init__(
        self,
        network: Network,
        board: Board,
        *,
        architecture: str = "auto",
        max_dsp: int | None = None,
        loadable: bool = False,
    ) -> None:
        if architecture not in ARCHITECTURES:
            raise TritflowError(
                f"architecture: expected one of {', '.join(ARCHITECTURES)}, got {architecture!r}"
            )
        if loadable and architecture == "dataflow":
            raise TritflowError(
                "architecture: expected sequential with loadable, got dataflow, whose weights "
                "are its wiring"
            )
        if max_dsp is not None and max_dsp < 0:
            raise TritflowError(f"max_dsp: expected at least 0, got {max_dsp}")
        self._network, self._board, self._max_dsp = network, board, max_dsp
        self._is_loadable = loadable
        self._allows_dataflow = architecture != "sequential" and not loadable
        self._allows_engine = architecture != "dataflow"

    def find_smallest_design(self, max_cycles: int) -> AnyDesign:
        """Return the smallest design within `max_cycles` per frame, or raise with the nearest."""
        engine = self._find_engine(max_cycles)
        try:
            dataflow = self._dataflow.find_smallest_design(max_cycles)
        except TritflowError:
            if engine is not None:
                return engine
            if isinstance(fastest := self.find_fastest_design(), Design):
                raise
            reason = "the sequential engine is not that fast"
            if self._allows_dataflow:
                reason += f", and no faster dataflow design fits the {self._board.name}"
            raise TritflowError(
                f"cannot meet {max_cycles} cycles per frame: {reason}; "
                f"the nearest that can be met is {fastest.cycles_per_frame}"
            ) from None
        return engine if engine and engine.resources.luts < dataflow.resources.luts else dataflow

    def find_fastest_design(self) -> AnyDesign:
        try:
            dataflow = self._dataflow.find_fastest_design()
        except TritflowError as error:
            return self._require_engines(error)[-1]
        return self._select_faster_design(dataflow, self._board.usable_luts)

    def find_default_design(self) -> AnyDesign:
        """Return one input pixel per cycle, or the nearest rate within half of the LUTs.

        Where frames arrive through a UART, return the smallest design that keeps up with it.
        """
        max_luts, dataflow = self._board.device.luts // 2, None
        if self._board.platform == "standalone":
            network = self._network
            frame_bytes = network.input_shape.size * network.quantiser.integer_dtype.itemsize
            with suppress(TritflowError):
                design = self.find_smallest_design(count_transfer_cycles(self._board, frame_bytes))
                if design.resources.luts <= max_luts:
                    return design
        try:
            dataflow = self._dataflow.find_default_design()
            if dataflow.resources.luts <= max_luts:
                return self._select_faster_design(dataflow, max_luts)
        except TritflowError as error:
            self._require_engines(error)
        engines = self._list_engines()
        small_engines = [engine for engine in engines if engine.resources.luts <= max_luts]
        return small_engines[-1] if small_engines else dataflow or engines[0]

    def compute_pareto_front(self) -> list[AnyDesign]:
        """Return the fastest design, and then each slower one that is clearly smaller."""
        designs: list[AnyDesign] = [*self._list_engines()]
        try:
            designs += self._dataflow.compute_pareto_front()
        except TritflowError as error:
            self._require_engines(error)
        front: list[AnyDesign] = []
        for design in sorted(designs, key=lambda design: design.cycles_per_frame):
            if not front or design.resources.luts < PARETO_AREA_RATIO * front[-1].resources.luts:
                front.append(design)
        return front

    @cached_property
    def engines(self) -> EngineExplorer:
        from tritflow_hw.backends.sequential.dse import EngineExplorer

        return EngineExplorer(
            self._network, self._board, max_dsp=self._max_dsp, loadable=self._is_loadable
        )

    @cached_property
    def _dataflow(self) -> DesignSpaceExplorer:
        if not self._allows_dataflow:
            raise TritflowError("the options exclude a dataflow design")
        return DesignSpaceExplorer(self._network, self._board, max_dsp=self._max_dsp)

    def _find_engine(self, max_cycles: int) -> EngineDesign | None:
        # The engine takes one input value per cycle at most, so most rates need not import it.
        if self._allows_engine and max_cycles > self._network.input_shape.size:
            return self.engines.find_smallest_design(max_cycles)
        return None

    def _select_faster_design(self, dataflow: Design, max_luts: int) -> AnyDesign:
        """A dataflow design that only just fits can be slower than an engine within `max_luts`."""
        if self._find_engine(dataflow.cycles_per_frame) is None:
            return dataflow
        engines = (engine for engine in self._list_engines() if engine.resources.luts <= max_luts)
        designs: list[AnyDesign] = [dataflow, *engines]
        return min(designs, key=lambda design: design.cycles_per_frame)

    def _require_engines(self, dataflow_error: TritflowError) -> list[EngineDesign]:
        """Return the engines that fit, or raise with the reason for each allowed architecture."""
        if engines := self._list_engines():
            return engines
        reasons = [str(dataflow_error)] if self._allows_dataflow else []
        if self._allows_engine:
            reasons.append(self.engines.describe_excess())
        raise TritflowError("; ".join(reasons)) from None

    def _list_engines(self) -> list[EngineDesign]:
        return list(self.engines.generate_designs()) if self._allows_engine else []
