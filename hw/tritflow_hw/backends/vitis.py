"""The back end that wraps the RTL that Vitis HLS generated from an hls4ml project."""

from pathlib import Path

from tritflow_common.errors import TritflowError
from tritflow_hw.backends.base import CompileRequest
from tritflow_hw.build import Build
from tritflow_hw.codegen.build_directory import write_top
from tritflow_hw.deploy import write_hls_core
from tritflow_hw.frames import trial_frames
from tritflow_hw.manifest import Manifest

_CHECK_FRAME_COUNT = 8


class VitisBackend:
    def supports_request(self, request: CompileRequest) -> bool:
        return request.hls_directory is not None

    def write_rtl(self, request: CompileRequest, output_directory: Path) -> Manifest:
        """Vitis's cycle counts exclude the adapter, so the manifest's come from simulation."""
        network, board, hls_directory = request.network, request.board, request.hls_directory
        assert hls_directory is not None
        if request.max_dsp is not None:
            raise TritflowError(
                f"max_dsp: expected none with from_hls, whose RTL is fixed, got {request.max_dsp}"
            )
        if request.architecture == "sequential" or request.loadable:
            raise TritflowError("from_hls: expected neither loadable nor a sequential architecture")
        cell_costs = board.device.family.cost_model.cells
        core = write_hls_core(hls_directory, network, cell_costs, output_directory)
        manifest = write_top(core, network, board, output_directory)
        frames = trial_frames(network, _CHECK_FRAME_COUNT)
        result = request.simulate_frames(Build(output_directory, manifest), frames)
        if (result.logits != network.run(frames)).any():
            raise TritflowError(
                f"the RTL in {hls_directory} does not compute this model; run hls again"
            )
        timing = {
            "cycles_per_frame": result.cycles_per_frame,
            "latency_cycles": result.latency_cycles,
        }
        return manifest.model_copy(update=timing)
