"""The cocotb test, which runs inside the simulator. cocotb_runner.py starts it.

cocotbext-axi drives the ports, as an independent implementation of AXI-Stream.
The probe does the per-cycle logging. Python wakes on each cycle only while input beats remain.
"""

import gc
import json
from collections.abc import Iterator
from itertools import chain, repeat
from pathlib import Path
from typing import Any

import cocotb
from cocotb.clock import Clock
from cocotb.triggers import FallingEdge, First, RisingEdge, Timer
from cocotbext.axi import AxiStreamBus, AxiStreamSink, AxiStreamSource

_PERIOD_NS = 10

gc.freeze()  # Collections, also the one at exit, need not scan the imported libraries.


class _ThrottledSource(AxiStreamSource):
    """Delays each beat by its entry in `pauses`, in cycles from the previous handshake.

    The base class reads `pause` once in each cycle in which it could present a new beat. A
    coroutine that set the attribute would double the number of Python callbacks.
    """

    def __init__(self, bus: AxiStreamBus, clock: Any, pauses: list[int]) -> None:
        self._pause_flags: Iterator[bool] = chain.from_iterable(
            chain(repeat(True, pause), [False]) for pause in pauses
        )
        super().__init__(bus, clock)

    @property
    def pause(self) -> bool:
        return next(self._pause_flags)


async def _wait_cycles(cycles: int) -> None:
    if cycles:
        await Timer(cycles * _PERIOD_NS, "ns")


async def _throttle_sink(sink: AxiStreamSink, pauses: list[int]) -> None:
    """Delay each beat by its entry in `pauses`, in cycles from the previous handshake."""
    bus, falling_edge = sink.bus, FallingEdge(sink.clock)
    for pause in pauses:
        sink.pause = pause > 0
        await _wait_cycles(pause)
        sink.pause = False
        await falling_edge
        while not (bus.tvalid.value and bus.tready.value):
            await RisingEdge(bus.tready if bus.tvalid.value else bus.tvalid)
            await falling_edge


@cocotb.test()
async def run_stimulus(dut: Any) -> None:
    stimulus = json.loads(Path("stimulus.json").read_bytes())
    dut.aresetn.value = 0
    source = _ThrottledSource(
        AxiStreamBus.from_prefix(dut, "s_axis"), dut.aclk, stimulus["input_pauses"]
    )
    sink = AxiStreamSink(AxiStreamBus.from_prefix(dut, "m_axis"), dut.aclk, byte_size=32)
    sink.pause = True
    Clock(dut.aclk, _PERIOD_NS, "ns", impl="gpi").start(start_high=False)
    await RisingEdge(dut.aclk)
    dut.aresetn.value = 1
    await FallingEdge(dut.aclk)

    for batch in stimulus["batches"]:
        source.send_nowait(bytes.fromhex(batch))
    cocotb.start_soon(_throttle_sink(sink, stimulus["output_pauses"]))

    packets = []

    async def receive_packets() -> None:
        for _ in stimulus["batches"]:
            packets.append((await sink.recv()).tdata)
        await _wait_cycles(stimulus["tail_cycles"])

    timeout = Timer(stimulus["max_cycles"] * _PERIOD_NS, "ns")
    await First(cocotb.start_soon(receive_packets()), timeout)
    Path("packets.json").write_text(json.dumps(packets))
