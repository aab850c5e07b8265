"""Generates `tritflow_board`, the top module of a board without a processor."""

import hashlib
import math
from dataclasses import replace
from pathlib import Path

from tritflow_common.templates import create_template_environment
from tritflow_hw.integers import get_bit_width
from tritflow_hw.manifest import LinkDescription, Manifest
from tritflow_hw.platform.baud_rate import select_baud_generator
from tritflow_hw.platform.class_display import list_display_modules, plan_class_display
from tritflow_hw.target.board import Board
from tritflow_hw.target.device import Device, SinglePortMapping
from tritflow_ir.network import Network

BOARD_MODULE = "tritflow_board"

_PACKAGE_DIRECTORY = Path(__file__).parent
_LINK_MODULES = (
    "tritflow_crc32",
    "tritflow_uart_receiver",
    "tritflow_link_receiver",
    "tritflow_packet_buffer",
    "tritflow_token_decoder",
    "tritflow_link_transmitter",
    "tritflow_link",
)
_MIN_RESET_MICROSECONDS = 10
_TOKEN_WIDTH, _TOKENS_PER_SLOT = 9, 256
_SLOT_COUNTS = (64, 32, 16, 8, 4, 2)


def write_platform(directory: Path, manifest: Manifest, network: Network, board: Board) -> Manifest:
    """Write a standalone board's RTL into a build, and return `manifest` with its `link` key."""
    if board.platform != "standalone":
        return manifest
    spare_device = replace(
        board.device,
        bram18s=board.device.bram18s - manifest.estimate.bram18s,
        single_port_rams=board.device.single_port_rams - manifest.estimate.single_port_rams,
    )
    slot_count = _select_slot_count(spare_device)
    pins = board.require_pins()
    baud_generator = select_baud_generator(board.clock_mhz, pins.max_baud_rate)
    # A loaded model may have other classes and scales, which fixed logic would show wrongly.
    display = None if manifest.engine else plan_class_display(network, len(pins.leds))
    # A detector finds its own class, and adds a module for the host.
    display_modules = list_display_modules(display) if display and not manifest.front_end else []
    host_sources = [manifest.front_end.host_source] if manifest.front_end else []
    pll_modules = ["tritflow_pll"] if board.pll else []
    modules = [*_LINK_MODULES, *display_modules, *pll_modules, BOARD_MODULE]
    # Builds with equal RTL for the accelerator can differ in what the host or the LEDs rely on.
    hardware = manifest.engine.engine_id if manifest.engine else manifest.fingerprint
    identity = repr((hardware, slot_count, display))
    sources = [f"platform/{module}.sv" for module in modules]
    link = LinkDescription(
        top=BOARD_MODULE,
        sources=[*host_sources, *sources],
        baud_rate=baud_generator.baud_rate,
        slot_count=slot_count,
        build_id=int.from_bytes(hashlib.sha256(identity.encode()).digest()[:4]),
    )
    values = {
        "manifest": manifest,
        "link": link,
        "pins": pins,
        "board": board,
        "baud_generator": baud_generator,
        "display": display,
        "reset_counter_width": get_bit_width(math.ceil(_MIN_RESET_MICROSECONDS * board.clock_mhz)),
        "ram_attribute": _map_buffer(spare_device, slot_count).attribute,
    }
    environment = create_template_environment(_PACKAGE_DIRECTORY / "templates")
    (directory / "platform").mkdir()
    for module, source in zip(modules, sources, strict=True):
        library_path = _PACKAGE_DIRECTORY / "library" / f"{module}.sv"
        if library_path.exists():
            text = library_path.read_text(encoding="ascii")
        else:
            text = environment.get_template(f"{module}.sv.j2").render(values)
        (directory / source).write_text(text, encoding="ascii")
    return manifest.model_copy(update={"link": link})


def _select_slot_count(spare_device: Device) -> int:
    """Return the most slots that fit the memory which the accelerator leaves to the platform."""
    for slot_count in _SLOT_COUNTS:
        if _map_buffer(spare_device, slot_count).bram18s <= spare_device.bram18s:
            return slot_count
    return _SLOT_COUNTS[-1]


def _map_buffer(device: Device, slot_count: int) -> SinglePortMapping:
    return device.map_single_port_ram(_TOKEN_WIDTH, slot_count * _TOKENS_PER_SLOT)
