"""The public types of the testbenches: traffic settings, results and errors."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tritflow_common.errors import TritflowError
from tritflow_ir.types import Integers


class SimulationError(TritflowError):
    """The RTL produced a wrong value, violated the handshake protocol or deadlocked."""

    def __init__(self, message: str, cycle: int = 0) -> None:
        super().__init__(message)
        self.cycle = int(cycle)

    @classmethod
    def from_cycle(cls, cycle: int, message: str) -> SimulationError:
        return cls(f"{message}, at cycle {cycle}", cycle)


@dataclass(frozen=True, kw_only=True)
class Traffic:
    """How frames are sent and logits are received. The default is one batch without stalls.

    `idle` and `stall` are the probabilities that an input or an output beat is delayed. With
    `long_pauses`, each adds one pause that drains the pipeline or fills it by backpressure. TLAST
    ends every `batch` frames, and truncates `cuts` additional frames. With `reset`, inverted data
    is sent first, until a one-cycle reset at a random cycle. `seed` also sets the registers'
    power-up contents.
    """

    idle: float = 0.0
    stall: float = 0.0
    long_pauses: bool = True
    batch: int | None = None
    cuts: int = 0
    reset: bool = False
    seed: int = 0

    @classmethod
    def rough(cls, seed: int = 0) -> Traffic:
        """Return stress traffic with every feature enabled, at rates drawn from `seed`."""
        rng = np.random.default_rng(seed)
        idle, stall = rng.uniform(0.05, 0.7, 2)
        batch = int(rng.integers(1, 5))
        return cls(idle=idle, stall=stall, batch=batch, cuts=1, reset=True, seed=seed)


DEFAULT_TRAFFIC = Traffic()


class RunResult(NamedTuple):
    """The N x outputs logits and the measured timing.

    `latency_cycles` runs from the handshake of the first input beat to that of the first frame's
    last logit. `cycles_per_frame` is the longest interval between last logits, or None for N < 2.
    """

    logits: Integers
    cycles_per_frame: int | None
    latency_cycles: int
