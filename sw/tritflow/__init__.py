"""Radar spectrograms to a bit-exact streaming FPGA accelerator. docs/api.md lists these names."""

import importlib
from typing import Any

# Each name is imported on first use, so that torch and hls4ml load only when they are needed.
_EXPORTS = {
    "api.agreement": ("compare_with_qonnx",),
    "api.bitstream": ("build_bitstream",),
    "api.brevitas": ("compile_brevitas", "from_brevitas"),
    "api.compile": ("compile_model", "explore"),
    "api.dataset": ("make_dataset", "write_example"),
    "api.emulate": ("emulate", "serve_board"),
    "api.flash": ("flash",),
    "api.hls": ("to_hls4ml", "write_hls"),
    "api.hls4ml_graph": ("from_hls4ml",),
    "api.make": ("make_target",),
    "api.predict": ("evaluate", "predict", "timeline"),
    "api.report": ("write_report",),
    "api.sim": ("simulate",),
    "api.synth": ("route", "synthesise"),
    "api.ternarise": ("ternarise",),
    "api.train": ("crossval", "train"),
    "data": ("Dataset", "load_dataset", "simulated_dataset"),
    "modelfile": ("load_model", "save_model"),
}
_MODULES_BY_NAME = {
    name: f"tritflow.{module}" for module, names in _EXPORTS.items() for name in names
}
_MODULES_BY_NAME["TritflowError"] = "tritflow_common.errors"
_MODULES_BY_NAME["Network"] = "tritflow_ir.network"
__all__ = sorted(_MODULES_BY_NAME)


def __getattr__(name: str) -> Any:
    if name not in _MODULES_BY_NAME:
        raise AttributeError(f"module 'tritflow' has no attribute '{name}'")
    from tritflow_common.progress import Progress

    with Progress("Importing libraries"):
        return getattr(importlib.import_module(_MODULES_BY_NAME[name]), name)


def __dir__() -> list[str]:
    return __all__
