"""`backend="Tritflow"` for hls4ml: `write` generates the RTL, and `predict` runs it in Verilator.

hls4ml loads this module during its own import, for every user. The rest of both packages is
therefore imported only when a method needs it.
"""

from __future__ import annotations  # So that `inspect.signature` needs no lazy import.

import inspect
from collections.abc import Callable
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import numpy as np

from tritflow_common.errors import TritflowError

if TYPE_CHECKING:
    from hls4ml.model import ModelGraph

    from tritflow_hw.build import Build

BACKEND_NAME = "Tritflow"

# The defaults of hls4ml's converters and of `to_hls4ml`.
_DEFAULT_PROJECT_NAMES = ("myproject", "tritflow_hls")
# Arguments of `build` in hls4ml's AMD back ends that may only be False here, with the reason.
_UNSUPPORTED_BUILD_STEPS = {
    "export": "the RTL in output_dir needs no export, and `tritflow bitstream` builds it",
    "vsynth": "synth=True counts resources with Yosys, and `tritflow bitstream` runs Vivado",
    "fifo_opt": "FIFO depths are already computed from the schedule",
}


def register(register_backend: Callable[..., None], register_writer: Callable[..., None]) -> None:
    from hls4ml.backends.backend import Backend

    register_backend(BACKEND_NAME, type("TritflowBackend", (_BackendMixin, Backend), {}))


class _BackendMixin:
    """The back end without its base class: importing that here would load this module twice."""

    def __init__(self) -> None:
        from hls4ml.backends.backend import get_backend
        from hls4ml.model.flow import register_flow
        from hls4ml.model.optimizer import ModelOptimizerPass, register_pass

        self.name = BACKEND_NAME
        self.custom_source: dict[str, str] = {}
        # hls4ml's optimisers round scales and fuse them into weights, so none of them runs.
        # It runs a pass named transform_types again when it loads a saved graph.
        passes = {"import_source": _import_source_model, "transform_types": _adapt_to_utilities}
        pass_names = [
            register_pass(name, ModelOptimizerPass(name, transform), backend=BACKEND_NAME)
            for name, transform in passes.items()
        ]
        self._flow = register_flow("exact", pass_names, backend=BACKEND_NAME)
        vitis = get_backend("Vitis")
        self.create_layer_class = vitis.create_layer_class
        self.convert_precision_string = vitis.convert_precision_string

    def get_default_flow(self) -> str:
        return self._flow

    def create_initial_config(
        self,
        *,
        part: str | None = None,
        clock_period: float | None = None,
        io_type: str = "io_stream",
        **options: Any,
    ) -> dict[str, Any]:
        """`options` are the keyword arguments of `compile_model`."""
        if io_type != "io_stream":
            raise TritflowError(f"io_type: expected 'io_stream', got {io_type!r}")
        if part is not None:
            options["board"] = _find_board(part, options.get("board"))
        if clock_period is not None:
            if "clock_mhz" in options:
                raise TritflowError("give only one of clock_period and clock_mhz")
            if not (isinstance(clock_period, int | float) and clock_period > 0):
                raise TritflowError(
                    f"clock_period: expected a positive number of ns, got {clock_period!r}"
                )
            options["clock_mhz"] = 1000 / clock_period
        # With an IOType of io_stream, hls4ml's PyTorch parser would reject Softmax(dim=1).
        return {"HLSConfig": {}, "TritflowConfig": options}

    def write(self, model: ModelGraph) -> Build:
        from tritflow.api.compile import compile_model
        from tritflow.api.hls4ml_graph import from_hls4ml

        if model.config.trace_output:
            model.config.trace_output = False  # `trace` sets it, and it would fail later calls.
            raise TritflowError(
                "trace is not supported: layers are fused, so the RTL has no output per layer; "
                "profile without X, or see each layer's saturation in the report of build()"
            )
        options = model.config.get_config_value("TritflowConfig", {})
        if (project_name := model.config.get_project_name()) not in _DEFAULT_PROJECT_NAMES:
            options = {"name": project_name} | options
        supported = inspect.getfullargspec(compile_model).kwonlyargs
        for name in options.keys() - supported:
            raise TritflowError(
                f"{name} is not an option of the Tritflow back end; "
                f"expected part, clock_period, {', '.join(supported)}"
            )
        network = from_hls4ml(model)
        build = compile_model(network, model.config.get_output_dir(), **options)
        model.tritflow_network = network
        return build

    def compile(self, model: ModelGraph) -> None:
        """Build the simulator. hls4ml loads the result as a library; None loads this process."""
        from tritflow_hw.build import Build
        from tritflow_sim.harness import compile_harness

        compile_harness(Build.open(model.config.get_output_dir()))

    def predict(self, model: ModelGraph, x: np.ndarray) -> np.ndarray:
        """The RTL's outputs in the model's own units. As in hls4ml, one frame gives one row."""
        from tritflow.modelfile import load_model
        from tritflow.modelfile.hls4ml import boundary
        from tritflow.modelfile.tensors import convert_to_frames
        from tritflow_hw.build import Build
        from tritflow_sim.harness import run_frames

        if not hasattr(model, "tritflow_network"):
            raise TritflowError("call compile() before predict()")
        build = Build.open(model.config.get_output_dir())
        if load_model(build.model) != model.tritflow_network:  # Another model overwrote the build.
            build = self.write(model)
        network = model.tritflow_network
        frames = convert_to_frames(x, network, boundary.get_input_shape(model))
        boundary.validate_input_range(model, frames)
        logits = network.real_logits(run_frames(build, network.quantise(frames)).logits)
        outputs = boundary.apply_host_layer(model, logits)
        return outputs[0] if len(outputs) == 1 else outputs

    def build(
        self,
        model: ModelGraph,
        *,
        reset: bool = False,
        csim: bool = False,
        cosim: bool = False,
        validation: bool = False,
        synth: bool = True,
        log_to_stdout: bool = False,
        **other_steps: Any,
    ) -> dict[str, Any]:
        """Regenerate the build, run the selected steps, and write `report.html`.

        `csim`, `cosim` and `validation` each select the simulation of the RTL against the integer
        model. `synth` counts resources with Yosys. `log_to_stdout` prints the returned results.
        Every call starts from regenerated sources, which is all that `reset` requests.
        """
        from tritflow.api.report import write_report
        from tritflow.api.sim import simulate
        from tritflow.api.synth import synthesise

        for name, value in other_steps.items():
            if name not in _UNSUPPORTED_BUILD_STEPS:
                raise TritflowError(
                    f"{name} is not an argument of build(); "
                    "expected synth, csim, cosim, validation, reset or log_to_stdout"
                )
            if value:
                reason = _UNSUPPORTED_BUILD_STEPS[name]
                raise TritflowError(f"build({name}={value!r}) is not supported: {reason}")
        build = self.write(model)
        manifest = build.typed_manifest
        results: dict[str, Any] = {
            "cycles_per_frame": manifest.cycles_per_frame,
            "latency_cycles": manifest.latency_cycles,
        }
        if csim or cosim or validation:
            results["simulation"] = simulate(build)
        if synth:
            results |= asdict(synthesise(build))
        results["report"] = write_report(build, build.folder / "report.html")
        if log_to_stdout:
            print(*(f"{key}: {value}" for key, value in results.items()), sep="\n")
        return results


def _import_source_model(model: ModelGraph) -> None:
    from tritflow.modelfile.hls4ml.reader import import_source_model

    import_source_model(model)


def _adapt_to_utilities(model: ModelGraph) -> bool:
    from tritflow.modelfile.hls4ml.utility_support import adapt_to_utilities

    adapt_to_utilities(model)
    return True  # hls4ml records only the passes that report a change.


def _find_board(part: str, board: str | None) -> str:
    from tritflow_hw.target.board import list_board_names, load_board

    boards = {
        device.part: name
        for name in ([board] if board else list_board_names())
        if (device := load_board(name).device).family.vendor == "amd" or board
    }
    if part not in boards:
        raise TritflowError(f"part: expected {' or '.join(filter(None, boards))}, got {part!r}")
    return boards[part]
