"""The back end that generates its own RTL: a dataflow design or a sequential engine."""

from pathlib import Path

from tritflow_hw.backends.base import CompileRequest
from tritflow_hw.backends.dataflow.design import Design
from tritflow_hw.backends.selection import AnyDesign, DesignSelector
from tritflow_hw.codegen.build_directory import write_core, write_top
from tritflow_hw.manifest import Manifest


class GeneratorBackend:
    def supports_request(self, request: CompileRequest) -> bool:
        return request.hls_directory is None

    def write_rtl(self, request: CompileRequest, output_directory: Path) -> Manifest:
        design = _select_design(request)
        cell_costs = request.board.device.family.cost_model.cells
        if isinstance(design, Design):
            core = write_core(design, cell_costs, output_directory)
        else:
            from tritflow_hw.codegen.sequential import write_engine

            core = write_engine(design, request.network, cell_costs, output_directory)
        return write_top(core, request.network, request.board, output_directory)


def _select_design(request: CompileRequest) -> AnyDesign:
    selector = DesignSelector(
        request.network,
        request.board,
        architecture=request.architecture,
        max_dsp=request.max_dsp,
        loadable=request.loadable,
    )
    if request.engine is not None:
        return selector.engines.fit_to_engine(request.engine)
    if request.max_cycles_per_frame is not None:
        return selector.find_smallest_design(request.max_cycles_per_frame)
    return selector.find_fastest_design() if request.fastest else selector.find_default_design()
