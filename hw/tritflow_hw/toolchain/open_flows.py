"""For each family with open tools, how to run nextpnr and the bitstream packer."""

from collections.abc import Callable
from dataclasses import dataclass
from re import Match

from tritflow_hw.target.device import Device

ROUTED_NETLIST = "routed.json"

_ECP5_PACKAGE_PREFIXES = {"BG": "CABGA", "MG": "CSFBGA", "TG": "TQFP"}
_GOWIN_DIE = "GW2A-18C"


@dataclass(frozen=True, kw_only=True)
class OpenFlow:
    """The arguments name files in one directory, as WebAssembly tools cannot see every path."""

    nextpnr: str
    constraints: str
    bitstream: str
    list_device_arguments: Callable[[Match[str]], list[str]]  # From the part's `PartFormat`.
    nextpnr_arguments: tuple[str, ...]
    packer_arguments: tuple[str, ...]


def _list_ice40_arguments(part: Match[str]) -> list[str]:
    device, package = part["device"].lower(), part["package"].lower()
    return [f"--{device}", "--package", package]


def _list_ecp5_arguments(part: Match[str]) -> list[str]:
    series = f"u{part['serdes'].lower()}-" if part["serdes"] else ""
    package = _ECP5_PACKAGE_PREFIXES[part["package"][:2].upper()] + part["package"][2:]
    return [f"--{series}{part['size']}k", "--speed", part["speed"], "--package", package]


def _list_gowin_arguments(part: Match[str]) -> list[str]:
    return ["--device", part[0].upper(), "--vopt", f"family={_GOWIN_DIE}"]


_FLOWS = {
    "ice40": OpenFlow(
        nextpnr="nextpnr-ice40",
        constraints="constraints.pcf",
        bitstream="tritflow.bin",
        list_device_arguments=_list_ice40_arguments,
        nextpnr_arguments=("--pcf", "constraints.pcf", "--asc", "tritflow.asc"),
        packer_arguments=("tritflow.asc", "tritflow.bin"),
    ),
    "ecp5": OpenFlow(
        nextpnr="nextpnr-ecp5",
        constraints="constraints.lpf",
        bitstream="tritflow.bit",
        list_device_arguments=_list_ecp5_arguments,
        nextpnr_arguments=("--lpf", "constraints.lpf", "--textcfg", "tritflow.config"),
        packer_arguments=("--compress", "tritflow.config", "tritflow.bit"),
    ),
    "gowin-gw2a": OpenFlow(
        nextpnr="nextpnr-himbaechel-gowin",
        constraints="constraints.cst",
        bitstream="tritflow.fs",
        list_device_arguments=_list_gowin_arguments,
        nextpnr_arguments=("--vopt", "cst=constraints.cst"),
        packer_arguments=("--device", _GOWIN_DIE, "--output", "tritflow.fs", ROUTED_NETLIST),
    ),
}


def find_open_flow(device: Device) -> OpenFlow | None:
    """Return None for a family that needs its vendor's tools."""
    return _FLOWS.get(device.family.name)
