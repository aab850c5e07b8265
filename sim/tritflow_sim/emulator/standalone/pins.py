"""Simulates `tritflow_board` through its pins alone: the clock, the UART, the button and LEDs."""

import ctypes
import weakref
from collections.abc import Sequence
from pathlib import Path

from tritflow_common.errors import TritflowError
from tritflow_hw.build import Build
from tritflow_hw.manifest import LinkDescription
from tritflow_sim.verilator import CompileOptions, compile_simulator

_BITS_PER_BYTE = 10
_POWER_UP_SECONDS = 50e-6


class _Step(ctypes.Structure):
    _fields_ = (
        ("input", ctypes.c_char_p),
        ("output", ctypes.c_void_p),
        *((name, ctypes.c_int64) for name in ("input_count", "cycle_count", "button_level")),
        ("bits_per_cycle", ctypes.c_double),
        *((name, ctypes.c_int64) for name in ("sent_count", "received_count", "idle_cycles")),
        ("leds", ctypes.c_int64),
    )


def require_link(build: Build) -> LinkDescription:
    if build.typed_manifest.link is None:
        raise TritflowError(
            f"board: expected one without a processor, got {build.typed_manifest.board}"
        )
    return build.typed_manifest.link


def compile_board(
    build: Build, sources: Sequence[Path] | None = None, *, quick: bool = False
) -> Path:
    """Return the shared library of the build's top module, or of a netlist of it in `sources`."""
    main_source = Path(__file__).with_name("pins.cpp").read_text(encoding="utf-8")
    top = require_link(build).top
    if build.board.require_pins().reset_button:
        main_source = f"#define HAS_RESET_BUTTON\n{main_source}"
    options = CompileOptions(main_source=main_source, optimise=not quick)
    return compile_simulator(sources or build.board_sources, top, options)


class BoardSimulator:
    """A board just after power-up. Registers without an initial value start as `seed` decides.

    `pending_input` holds the bytes that the host has yet to put on `uart_rx`, at `baud_rate`.
    """

    def __init__(self, build: Build, library: Path, *, seed: int = 1) -> None:
        manifest = build.host.typed_manifest
        self.baud_rate: float = require_link(build).baud_rate
        self.clock_hz = manifest.clock_mhz * 1e6
        self.pending_input = bytearray()
        self.is_button_pressed = False
        self.is_loadable = manifest.engine is not None
        self.cycle = 0
        self._pins = build.board.require_pins()
        byte_cycles = _BITS_PER_BYTE * self.clock_hz / self.baud_rate
        self._max_idle_cycles = 2 * (manifest.cycles_per_frame + manifest.latency_cycles)
        self._max_idle_cycles += round(_POWER_UP_SECONDS * self.clock_hz + 2 * byte_cycles)
        self._library = ctypes.CDLL(str(library))
        self._library.board_open.restype = ctypes.c_void_p
        self._handle = ctypes.c_void_p(self._library.board_open(seed))
        weakref.finalize(self, self._library.board_close, self._handle).atexit = False
        self._step = _Step()
        self.run_cycles(round(_POWER_UP_SECONDS * self.clock_hz))

    @property
    def is_idle(self) -> bool:
        """Whether the UART has been silent for so long that only the host can change that."""
        return not self.pending_input and self._step.idle_cycles > self._max_idle_cycles

    @property
    def lit_leds(self) -> int:
        """A bit for each LED that is on."""
        return self._step.leds ^ (2 ** len(self._pins.leds) - 1) * self._pins.leds_active_low

    def run_cycles(self, cycle_count: int) -> bytes:
        """Return the bytes that `uart_tx` completes in the next `cycle_count` cycles."""
        bits_per_cycle = self.baud_rate / self.clock_hz
        max_byte_count = int(cycle_count * bits_per_cycle / (_BITS_PER_BYTE - 1)) + 2
        data = bytes(self.pending_input[:max_byte_count])
        output = ctypes.create_string_buffer(max_byte_count)
        self._step = _Step(
            input=data,
            output=ctypes.addressof(output),
            input_count=len(data),
            cycle_count=cycle_count,
            button_level=self.is_button_pressed != self._pins.reset_active_low,
            bits_per_cycle=bits_per_cycle,
        )
        self._library.board_run(self._handle, ctypes.byref(self._step))
        del self.pending_input[: self._step.sent_count]
        self.cycle += cycle_count
        return output.raw[: self._step.received_count]
