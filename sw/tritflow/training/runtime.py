"""Device selection, prefetching, and torch settings for fast, reproducible training."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import torch

from tritflow_common.allocator import retain_freed_memory
from tritflow_common.errors import TritflowError

_MULTITHREADING_MIN_MACS = 2 * 10**7  # Per frame. Below this, thread synchronisation dominates.


def choose_device(name: str | None) -> torch.device:
    """Return the device `name`; by default, a CUDA GPU if one is available."""
    try:
        device = torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))
        torch.zeros(1, device=device).item()
    except (RuntimeError, AssertionError, ImportError) as error:
        reason = str(error).splitlines()[0]
        raise TritflowError(f"device '{name}' cannot be used: {reason}") from error
    return device


def prefetch[Item](items: Iterator[Item]) -> Iterator[Item]:
    """Yield `items`, producing the next one in a background thread."""
    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(lambda: next(items, None))
        while (item := future.result()) is not None:
            future = executor.submit(lambda: next(items, None))
            yield item


@contextmanager
def configure_runtime(mac_count: int) -> Iterator[None]:
    """Configure torch and malloc for a network of `mac_count` multiply-accumulates per frame.

    A small network uses one thread, which also makes its result independent of the core count.
    """
    retain_freed_memory()
    thread_count = torch.get_num_threads()
    torch.set_num_threads(thread_count if mac_count > _MULTITHREADING_MIN_MACS else 1)
    try:
        with torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False):
            yield
    finally:
        torch.set_num_threads(thread_count)
