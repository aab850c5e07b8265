"""What a detector is compiled for."""

from dataclasses import dataclass

from tritflow_ir.front_end import FrontEnd


@dataclass(frozen=True, kw_only=True)
class SampleInput:
    """`rate` counts samples, or chirps, per second. `doppler_rate` is that within a burst."""

    front_end: FrontEnd
    step_columns: int
    rate: float
    doppler_rate: float

    @property
    def step_seconds(self) -> float:
        return self.step_columns * self.front_end.column_period / self.rate
