"""The pynq device: registers, clocks, memory and downloads."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import pynq
from pynq.buffer import PynqBuffer
from pynq.pl_server.embedded_device import RuntimeMetadataParser
from pynqmetadata.frontends import Metadata

from tritflow_sim.emulator.board.dma import FAULTS, Dma
from tritflow_sim.emulator.board.memory import Allocation, Memory

# The clocks' registers at boot. Zynq-7000: a PLL of 20 x 50 MHz. UltraScale+: 90 x 33.333 / 2.
_BOOT_REGISTERS = {0xF800_0108: 20 << 12, 0xFF5E_0020: 90 << 8 | 1 << 16}


class EmulatedDevice(pynq.Device):
    """Scripts access it as `pynq.Device.active_device`."""

    dma: Dma

    def __init__(self) -> None:
        super().__init__("tritflow-emulator")
        self.capabilities = {"REGISTER_RW": True}
        self._memory = Memory()
        self._registers = dict(_BOOT_REGISTERS)
        self._dma_addresses = range(0)

    def inject(self, fault: str) -> None:
        """Make the next transfer fail, to test an application's error handling."""
        if fault not in FAULTS:
            raise ValueError(f"fault: expected one of {', '.join(FAULTS)}, got {fault!r}")
        self.dma.faults.add(fault)

    def get_bitfile_metadata(self, bitfile_name: str) -> Any:
        parser = RuntimeMetadataParser(Metadata(input=Path(bitfile_name).with_suffix(".hwh")))
        self.arch = "armv7l" if parser.family_ps == "processing_system7" else "aarch64"
        return parser

    def download(self, bitstream: Any, parser: Any) -> None:
        try:
            design = json.loads(Path(bitstream.bitfile_name).read_bytes())
        except ValueError:
            raise RuntimeError(
                "the emulator cannot load a real bitstream; call Accelerator() without `folder`"
            ) from None
        self.dma = Dma(self._memory, **design)
        for ip in parser.ip_dict.values():
            if ":axi_dma:" in ip["type"]:
                start = ip["phys_addr"]
                self._dma_addresses = range(start, start + ip["addr_range"])
        self.post_download(bitstream, parser)

    def read_registers(self, address: int, length: int) -> bytes:
        if address in self._dma_addresses:
            value = self.dma.read_register(address - self._dma_addresses.start)
        else:
            value = self._registers.get(address, 0)
        return value.to_bytes(length, "little")

    def write_registers(self, address: int, data: bytes) -> None:
        value = int.from_bytes(data, "little")
        if address in self._dma_addresses:
            self.dma.write_register(address - self._dma_addresses.start, value)
        else:
            self._registers[address] = value

    def allocate(self, shape: Any, dtype: Any, **options: object) -> np.ndarray:
        allocation = self._memory.allocate(int(np.prod(shape)) * np.dtype(dtype).itemsize)
        return PynqBuffer(
            shape,
            dtype,
            buffer=allocation.cached,
            bo=allocation,
            device=self,
            device_address=allocation.address,
        )

    def flush(self, allocation: Allocation, offset: int, pointer: int, size: int) -> None:
        allocation.flush(offset, size)

    def invalidate(self, allocation: Allocation, offset: int, pointer: int, size: int) -> None:
        allocation.invalidate(offset, size)
