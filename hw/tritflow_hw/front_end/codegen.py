"""Generates the RTL around a classifier that makes it a detector."""

from pathlib import Path

import tritflow_hw.codegen
import tritflow_hw.platform
from tritflow_common.templates import create_template_environment
from tritflow_hw.codegen.dataflow import TOP_MODULE
from tritflow_hw.codegen.systemverilog import WORDS_PER_INITIAL_BLOCK
from tritflow_hw.front_end.design import FrontEndDesign
from tritflow_hw.manifest import Manifest
from tritflow_hw.platform.class_display import ClassDisplay, list_display_modules

CLASSIFIER_MODULE = "tritflow_classifier"
HOST_MODULE = "tritflow_host_top"
FRONT_END_MODULE = "tritflow_front_end"

_PACKAGE_DIRECTORY = Path(__file__).parent
_PLATFORM_DIRECTORY = Path(tritflow_hw.platform.__file__).parent
_LIBRARY_MODULES = (
    "tritflow_doppler_transform",
    "tritflow_log_magnitude",
    "tritflow_column_buffer",
    "tritflow_frame_reader",
)


def generate_front_end_files(design: FrontEndDesign) -> dict[str, str]:
    """Return `FRONT_END_MODULE` and the modules that it uses, by file name, in compile order."""
    files = {f"{ram.module}.sv": _render("ram.sv", ram=ram) for ram in design.rams}
    for rom in design.roms:
        files[f"{rom.module}.sv"] = _render(
            "rom.sv", rom=rom, words_per_initial_block=WORDS_PER_INITIAL_BLOCK
        )
    gate_modules = ["tritflow_range_gate"] if design.front_end.gate else []
    files |= _read_library(_PACKAGE_DIRECTORY, *gate_modules, *_LIBRARY_MODULES)
    name = f"{FRONT_END_MODULE}.sv"
    return files | {name: _render(name, design=design)}


def generate_detector_files(
    design: FrontEndDesign, manifest: Manifest, display: ClassDisplay
) -> dict[str, str]:
    """Return every file that follows the classifier, whose `manifest` this is."""
    files = generate_front_end_files(design)
    if manifest.bytes_per_beat > 1:
        files |= _read_library(_PACKAGE_DIRECTORY, "tritflow_byte_packer")
    files |= _read_library(_PLATFORM_DIRECTORY, *list_display_modules(display))
    name = "tritflow_detector.sv"
    files[name] = _render(name, manifest=manifest, display=display)
    return files | {f"{TOP_MODULE}.v": _render("detector_top.v")}


def generate_host_module() -> str:
    return _render("host_top.v")


def _read_library(package_directory: Path, *modules: str) -> dict[str, str]:
    paths = (package_directory / "library" / f"{module}.sv" for module in modules)
    return {path.name: path.read_text(encoding="ascii") for path in paths}


def _render(file_name: str, **context: object) -> str:
    packages = _PACKAGE_DIRECTORY, _PLATFORM_DIRECTORY, Path(tritflow_hw.codegen.__file__).parent
    environment = create_template_environment(*(package / "templates" for package in packages))
    return environment.get_template(f"{file_name}.j2").render(context)
