"""Reads a synthesised hls4ml project: Vitis HLS's Verilog, its ports and its report."""

import math
import re
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

from tritflow_common.errors import TritflowError

# The ports of the block-level handshake, and the adapter's connection to each.
_CONTROL_CONNECTIONS = {
    "ap_start": "ap_start",
    "ap_ready": "ap_ready",
    "ap_continue": "1'b1",
    "ap_done": "",
    "ap_idle": "",
}
# Groups: "u" if unsigned, bits, integer bits if fixed-point, and a product that counts elements.
_ARRAY_TYPE_PATTERN = r"nnet::array<\s*ap_(u?)(?:int|fixed)<(\d+)(?:,\s*(-?\d+))?[^>]*>,([\d* ]+)>"


@dataclass(frozen=True, kw_only=True)
class StreamPort:
    """An AXI-Stream port `width` bits wide, holding `elements` integers `stride` bits apart."""

    name: str
    width: int
    elements: int
    stride: int
    bits: int
    signed: bool


@dataclass(frozen=True, kw_only=True)
class HlsProject:
    """`verilog` maps file names to text that needs no other file. `report` is Vitis's estimate."""

    top: str
    verilog: dict[str, str]
    control: dict[str, str]
    input: StreamPort
    output: StreamPort
    report: dict[str, int]


def read_hls_project(directory: Path) -> HlsProject:
    solutions = sorted(directory.glob("*_prj/*/syn/verilog"))
    if not solutions:
        raise TritflowError(
            f"{directory} contains no synthesised Verilog (NAME_prj/solution1/syn/verilog); "
            "run `tritflow hls` where Vitis HLS is on PATH"
        )
    if len(solutions) > 1:
        raise TritflowError(f"{directory}: expected one solution, got {len(solutions)}")
    rtl_directory, top = solutions[0], solutions[0].parents[2].name.removesuffix("_prj")
    verilog = {file.name: _inline_dependencies(file) for file in sorted(rtl_directory.glob("*.v"))}
    module = re.search(
        rf"(?s)\bmodule\s+{re.escape(top)}\b.*?\bendmodule", "".join(verilog.values())
    )
    if not module:
        raise TritflowError(f"{rtl_directory} has no module '{top}'")
    ports = re.findall(r"\b(?:input|output)\s+(?:wire\s+|reg\s+)?(\w+)", module[0])
    return HlsProject(
        top=top,
        verilog=verilog,
        control={port: signal for port, signal in _CONTROL_CONNECTIONS.items() if port in ports},
        input=_parse_stream(directory / "firmware", top, module[0], "input"),
        output=_parse_stream(directory / "firmware", top, module[0], "output"),
        report=_parse_report(rtl_directory.with_name("report") / f"{top}_csynth.xml"),
    )


def _inline_dependencies(file: Path) -> str:
    """Inline the ROM contents and includes of `file`, whose paths are relative to its directory."""

    def get_sibling(name: str) -> Path:
        return file.with_name(Path(name).name)

    def inline_rom(call: re.Match[str]) -> str:
        words = _read_text(get_sibling(call[1])).split()
        lines = (
            f"{call[2]}[{address}] = {4 * len(word)}'h{word};" for address, word in enumerate(words)
        )
        return "begin\n{}\nend".format("\n".join(lines))

    text = re.sub(
        r"(?s)// *synthesis translate_off.*?// *synthesis translate_on", "", _read_text(file)
    )
    text = re.sub(
        r'`include\s+"([^"]+)"', lambda include: _read_text(get_sibling(include[1])), text
    )
    text = re.sub(r'\$readmemh\(\s*"([^"]+)"\s*,\s*(\w+)\s*\)\s*;', inline_rom, text)
    return re.sub(r"#0 |`timescale.*", "", text)


def _parse_stream(firmware: Path, top: str, module: str, direction: str) -> StreamPort:
    ports = re.findall(rf"\b{direction}\b[\w\s]*\[\s*(\d+)\s*:\s*0\s*\]\s*(\w+)_TDATA\b", module)
    if len(ports) != 1:
        raise TritflowError(
            f"module '{top}' has {len(ports)} {direction} streams, expected one; "
            "use an io_stream project, as `tritflow hls` writes"
        )
    width, name = int(ports[0][0]) + 1, ports[0][1]
    # The function takes its input and then its output. Vitis may rename both ports.
    arguments = re.findall(r"hls::stream<(\w+)>\s*&", _read_text(firmware / f"{top}.h"))
    argument = arguments[direction == "output"] if len(arguments) == 2 else None
    typedef = re.search(rf"{_ARRAY_TYPE_PATTERN}\s*{argument};", _read_text(firmware / "defines.h"))
    if not typedef or typedef[3] not in (None, typedef[2]):
        raise TritflowError(f"the {direction} of '{top}' is not a stream of integers")
    bits, elements = int(typedef[2]), math.prod(map(int, typedef[4].split("*")))
    if width % (8 * elements) == 0 and width >= bits * elements:  # Vitis pads each element.
        stride = width // elements
    elif 0 <= width - bits * elements < 8:
        stride = bits
    else:
        raise TritflowError(f"{name}_TDATA has {width} bits for {elements} values of {bits} bits")
    return StreamPort(
        name=name, width=width, elements=elements, stride=stride, bits=bits, signed=not typedef[1]
    )


def _parse_report(path: Path) -> dict[str, int]:
    """Return the report's values by tag, omitting data-dependent ones, which are 'undef'."""
    if not path.is_file():
        return {}
    try:
        root = ElementTree.parse(path)
    except ElementTree.ParseError as error:
        raise TritflowError(f"{path} is corrupt ({error}); synthesise again") from error
    entries = root.findall(".//SummaryOfOverallLatency/*") + root.findall(
        "./AreaEstimates/Resources/*"
    )
    return {item.tag: int(item.text) for item in entries if item.text and item.text.isdigit()}


def _read_text(path: Path) -> str:
    if not path.is_file():
        raise TritflowError(f"{path} is missing from the HLS project")
    return path.read_text(encoding="utf-8", errors="replace")
