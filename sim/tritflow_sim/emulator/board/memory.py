"""Memory with a non-coherent cache: the processor accesses the cache, and the DMA accesses DRAM."""

import weakref

import numpy as np

_FIRST_ADDRESS = 0x1000_0000
_PAGE_BYTES = 4096
_UNINITIALISED_BYTE = 0xA5


class Allocation:
    """A buffer. Only `flush` and `invalidate` copy bytes between the cache and DRAM."""

    def __init__(self, address: int, size: int) -> None:
        self.address = address
        self.cached = np.full(size, _UNINITIALISED_BYTE, np.uint8)
        self.dram = np.full(size, _UNINITIALISED_BYTE, np.uint8)

    def flush(self, offset: int, size: int) -> None:
        self.dram[offset : offset + size] = self.cached[offset : offset + size]

    def invalidate(self, offset: int, size: int) -> None:
        self.cached[offset : offset + size] = self.dram[offset : offset + size]


class Memory:
    def __init__(self) -> None:
        self._allocations: weakref.WeakSet[Allocation] = weakref.WeakSet()
        self._next_address = _FIRST_ADDRESS

    def allocate(self, size: int) -> Allocation:
        allocation = Allocation(self._next_address, size)
        self._next_address += (size // _PAGE_BYTES + 1) * _PAGE_BYTES
        self._allocations.add(allocation)
        return allocation

    def get_view(self, address: int, size: int) -> np.ndarray | None:
        """Return `size` bytes of DRAM at `address`, or None unless one live allocation has them."""
        for allocation in self._allocations:
            offset = address - allocation.address
            if 0 <= offset <= len(allocation.dram) - size:
                return allocation.dram[offset : offset + size]
        return None
