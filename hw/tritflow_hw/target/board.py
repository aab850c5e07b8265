"""The boards that a build can target. Each is described by a TOML file."""

import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import tritflow_boards
from tritflow_common.errors import TritflowError, add_error_context
from tritflow_common.files import PathLike, require_path
from tritflow_hw.target.description import Pins, parse_description
from tritflow_hw.target.device import Device, DeviceFamily, Platform
from tritflow_hw.target.families import FAMILIES
from tritflow_hw.target.pll import PllSettings

DEFAULT_BOARD = "pynq-z2"

BOARD_DIRECTORY = Path(tritflow_boards.__file__).parent
_MIN_PLL_FREQUENCY_RATIO = 0.95  # Of the requested clock.


class PlatformOverhead(NamedTuple):
    """The resources that the logic around the accelerator uses."""

    luts: int = 0
    flip_flops: int = 0
    bram18s: int = 0


def _estimate_platform_overhead(family: DeviceFamily) -> PlatformOverhead:
    match family.platform:
        case "pynq":  # The AXI DMA and its interconnect.
            return PlatformOverhead(luts=5000, flip_flops=7000, bram18s=8)
        case "standalone":  # The host link with its smallest buffer, and the LEDs.
            buffer_blocks = family.cost_model.count_block_rams(9, 512)
            return PlatformOverhead(luts=400, flip_flops=250, bram18s=buffer_blocks)
        case None:
            return PlatformOverhead()


@dataclass(frozen=True, kw_only=True)
class Board:
    """`port_bytes` is the width of one memory port, and so the maximum width of an input beat.

    `clock_mhz` is the accelerator's clock. Only a standalone board has `oscillator_mhz`, a `pll` if
    the two differ, `pins`, and `programmer`, its name in openFPGALoader. `description` is the text
    of the TOML file, and `pynq_constraints` that of the XDC file beside it, if there is one.

    The `usable_*` properties are what an accelerator may occupy beside `platform_overhead`.
    """

    name: str
    title: str
    device: Device
    port_bytes: int
    min_port_bytes: int = 1
    clock_mhz: float
    platform_overhead: PlatformOverhead
    oscillator_mhz: float | None
    pll: PllSettings | None = None
    pins: Pins | None
    programmer: str | None
    description: str = field(repr=False)
    pynq_constraints: bytes = field(repr=False)

    @property
    def platform(self) -> Platform | None:
        return self.device.family.platform

    @property
    def usable_luts(self) -> int:
        routable_luts = int(self.device.family.max_lut_utilisation * self.device.luts)
        return routable_luts - self.platform_overhead.luts

    @property
    def usable_slices(self) -> int:
        family = self.device.family
        overhead_slices = self.platform_overhead.luts / family.cost_model.luts_per_slice
        return int(family.max_slice_utilisation * self.device.slices - overhead_slices)

    @property
    def usable_flip_flops(self) -> int:
        return self.device.flip_flops - self.platform_overhead.flip_flops

    @property
    def usable_bram18s(self) -> int:
        return self.device.bram18s - self.platform_overhead.bram18s

    def require_part(self) -> str:
        """Return the device's part name, for a step that needs real hardware."""
        if self.device.part is None:
            raise TritflowError(
                f"board: expected one with a device, such as {DEFAULT_BOARD}, got {self.name}, "
                "which gives only portable RTL"
            )
        return self.device.part

    def require_pins(self) -> Pins:
        if self.pins is None:
            raise TritflowError(f"board: expected one without a processor, got {self.name}")
        return self.pins

    def with_input_bytes(self, input_bytes: int, value_bytes: int) -> Board:
        """Return the board with every input beat exactly `input_bytes` wide."""
        widths = [
            1 << bit for bit in range(self.port_bytes.bit_length()) if 1 << bit >= value_bytes
        ]
        if input_bytes not in widths:
            raise TritflowError(
                f"input_bytes: expected one of {', '.join(map(str, widths))} for this model on the "
                f"{self.name}, got {input_bytes!r}"
            )
        return replace(self, port_bytes=int(input_bytes), min_port_bytes=int(input_bytes))

    def with_clock(self, clock_mhz: float) -> Board:
        """Return the board with its accelerator at `clock_mhz`, or a PLL's next lower frequency."""
        oscillator_mhz, limits = self.oscillator_mhz, self.device.family.pll
        if oscillator_mhz is None or oscillator_mhz == clock_mhz:
            return replace(self, clock_mhz=clock_mhz, pll=None)
        pll = limits.find_settings(oscillator_mhz, clock_mhz) if limits else None
        if pll is None or pll.output_mhz < _MIN_PLL_FREQUENCY_RATIO * clock_mhz:
            expected = f"{oscillator_mhz:g}, the oscillator of the {self.name}"
            settings = limits.list_settings(oscillator_mhz) if limits else []
            if frequencies := [entry.output_mhz for entry in settings]:
                nearest_mhz = min(frequencies, key=lambda mhz: abs(mhz - clock_mhz))
                expected += f", or a frequency of its PLL, such as {nearest_mhz:.10g}"
            raise TritflowError(f"clock_mhz: expected {expected}, got {clock_mhz:g}")
        return replace(self, clock_mhz=pll.output_mhz, pll=pll)


def list_board_names() -> list[str]:
    return sorted(path.stem for path in BOARD_DIRECTORY.glob("*.toml"))


def load_board(board: PathLike) -> Board:
    """Load a built-in board by name, or a user's TOML file."""
    path, board_names = require_path(board, "board", "a name or a path"), list_board_names()
    if str(board).lower() in board_names:
        path = BOARD_DIRECTORY / f"{str(board).lower()}.toml"
    elif path.suffix.lower() != ".toml":
        raise TritflowError(
            f"board: expected one of {', '.join(board_names)}, or a .toml file, got {str(board)!r}"
        )
    # The name appears in generated scripts and RTL.
    return read_board_file(path, name=re.sub(r"[^A-Za-z0-9.-]", "_", path.stem))


def read_board_file(path: Path, *, name: str) -> Board:
    if not path.is_file():
        raise TritflowError(f"board: expected a file, but {path} does not exist")
    with add_error_context(path):
        try:
            text = path.read_text(encoding="utf-8-sig")
        except UnicodeDecodeError as error:
            raise TritflowError(f"expected TOML in UTF-8: {error}") from error
        description = parse_description(text)
    family, constraints_path = FAMILIES[description.family], path.with_suffix(".xdc")
    return Board(
        name=name,
        title=description.title,
        device=Device(
            part=description.part,
            family=family,
            luts=description.luts,
            flip_flops=description.flip_flops,
            dsps=description.dsps,
            bram18s=description.bram18s or description.bram4ks or 0,
            single_port_rams=description.single_port_rams,
        ),
        port_bytes=description.port_bytes,
        clock_mhz=description.clock_mhz,
        platform_overhead=_estimate_platform_overhead(family),
        oscillator_mhz=description.clock_mhz if description.pins else None,
        pins=description.pins,
        programmer=description.programmer,
        description=text,
        pynq_constraints=constraints_path.read_bytes() if constraints_path.is_file() else b"",
    )
