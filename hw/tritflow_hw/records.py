"""The schemas of the result files that commands write into a build or an hls4ml project."""

from typing import Any, ClassVar, Self

from pydantic import Field, PositiveFloat

from tritflow_common.schema import StoredSchema

HLS_FORMAT_VERSION = 1


class ResultRecord(StoredSchema):
    file_name: ClassVar[str]

    @classmethod
    def from_result(cls, result: object, **fields: Any) -> Self:
        """Take each field that `fields` lacks from the attribute of `result` with its name."""
        names = cls.model_fields.keys() - fields.keys()
        values = {name: getattr(result, name) for name in names} | fields
        return cls.model_validate(values, strict=False, from_attributes=True)


class BuildRecord(ResultRecord):
    """A result for the RTL whose hash is `fingerprint`."""

    fingerprint: str


class AccuracyRecord(StoredSchema):
    percent: float
    frames: int
    scope: str
    simulated: bool


class SimulationOutcome(BuildRecord):
    """All that `sim.json` holds after a failure, whose message is `failure`."""

    file_name = "sim.json"
    passed: bool
    failure: str | None


class SimulationRecord(SimulationOutcome):
    """What `sim.json` holds after a pass."""

    frames: int
    stream_frames: int
    stress_frames: int
    layers_compared: int
    cycles_per_frame: int
    latency_cycles: int
    frames_per_second: float
    source: str
    accuracy: AccuracyRecord | None
    sample_windows: int = 0


class SynthesisRecord(BuildRecord):
    file_name = "synth.json"
    tool: str
    luts: int
    flip_flops: int
    dsps: int
    bram18s: int
    single_port_rams: int = 0
    control_sets: int | None = None
    slices: int | None = None
    cells: dict[str, int]


class CriticalPathRecord(StoredSchema):
    start: str
    end: str
    logic_ns: float
    routing_ns: float
    levels: int
    nets: list[str]


class RouteRecord(BuildRecord):
    file_name = "route.json"
    device: str
    clock_mhz: float
    critical_path: CriticalPathRecord
    cells: dict[str, int]


class CellUsage(StoredSchema):
    used: int
    available: int


class BitstreamRecord(BuildRecord):
    """`clock_mhz` is the required clock. A Vivado script writes only the keys up to `slack_ns`."""

    file_name = "bitstream.json"
    platform_fingerprint: str | None = None
    board: str
    clock_mhz: PositiveFloat
    slack_ns: float
    achieved_clock_mhz: float | None = None
    tools: list[str] = Field(default_factory=list)
    utilisation: dict[str, CellUsage] = Field(default_factory=dict)


class HlsRecord(ResultRecord):
    file_name = "hls.json"
    format_version: int
    project: str
    part: str
    frames: int
    source: str
    synthesised: bool
