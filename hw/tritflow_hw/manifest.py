"""The schema of a build's `manifest.json`. docs/hardware.md describes its keys."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, PositiveFloat, PositiveInt, field_validator

from tritflow_common.schema import StoredSchema
from tritflow_hw.engine_parameters import EngineParameters
from tritflow_ir.quantiser import to_tuples

FORMAT_VERSION = 1

_Shape = Annotated[tuple[PositiveInt, PositiveInt, PositiveInt], BeforeValidator(to_tuples)]
_Constant = Annotated[float | tuple[Any, ...], BeforeValidator(to_tuples)]
_Steps = Annotated[tuple[tuple[str, _Constant], ...], BeforeValidator(to_tuples)]


class ResourceEstimate(StoredSchema):
    """The last three fields are None for an engine, RTL from Vitis and the earliest builds."""

    luts: int
    dsps: int
    bram18s: int
    single_port_rams: int = Field(default=0, exclude_if=lambda value: not value)
    flip_flops: int | None = Field(default=None, exclude_if=lambda value: value is None)
    carry_cells: int | None = Field(default=None, exclude_if=lambda value: value is None)
    slices: int | None = Field(default=None, exclude_if=lambda value: value is None)


class OperationCounts(StoredSchema):
    """The work of one frame. An access is to one word of one memory, whatever its width."""

    additions: int
    memory_reads: int
    memory_writes: int


class LayerEntry(StoredSchema):
    """One layer's hardware, and the nets and layout of its output stream.

    `inputs` holds tensor indices: 0 is the model's input, and `i + 1` is the output of layer `i`.
    A beat has `pixels` x `lanes` codes of `bits` bits, and a value is its code plus `base`.
    `beat_columns` lists the pixels of each beat in a row (-1 for none), if they are not adjacent.
    """

    name: str
    inputs: list[int]
    module: str
    datapath: str
    cycles: int
    luts: int
    dsps: int
    bram18s: int
    valid: str
    data: str
    shape: _Shape
    pixels: PositiveInt
    lanes: PositiveInt
    bits: int
    base: int
    beat_columns: list[list[int]] | None = Field(default=None, exclude_if=lambda value: not value)


class CoreDescription(StoredSchema):
    """The keys that a back end decides. RTL from Vitis has no `layers`.

    Only a loadable build has `engine`.
    """

    architecture: Literal["dataflow", "sequential"] = "dataflow"
    engine: EngineParameters | None = Field(default=None, exclude_if=lambda value: value is None)
    sources: list[str]
    bytes_per_beat: PositiveInt
    cycles_per_frame: PositiveInt
    latency_cycles: PositiveInt
    estimate: ResourceEstimate
    operations: OperationCounts | None = Field(default=None, exclude_if=lambda value: value is None)
    layers: list[LayerEntry]

    @field_validator("layers", mode="before")
    @classmethod
    def _add_default_inputs(cls, layers: Any) -> Any:
        """A layer without `inputs` reads the output of the one before."""
        if not isinstance(layers, list):
            return layers
        return [
            {"inputs": [index]} | layer if isinstance(layer, dict) else layer
            for index, layer in enumerate(layers)
        ]


class LinkDescription(StoredSchema):
    """A standalone board's `top` module, whose `sources` are compiled after the accelerator's."""

    top: str
    sources: list[str]
    baud_rate: PositiveInt
    slot_count: PositiveInt
    build_id: int


class FrontEndDescription(StoredSchema):
    """The front end of a build that takes samples. docs/front-end.md describes its keys."""

    rate: PositiveFloat
    doppler_rate: PositiveFloat
    iq: bool
    samples_per_chirp: PositiveInt
    window_length: PositiveInt
    hop: PositiveInt
    transforms_per_column: PositiveInt
    step_columns: PositiveInt
    frame_samples: PositiveInt
    step_samples: PositiveInt
    results_per_second: PositiveFloat
    cycles_per_transform: PositiveInt
    cycles_per_result: PositiveInt
    max_idle_cycles: PositiveInt
    classifier_top: str
    classifier_bytes_per_beat: PositiveInt
    host_top: str
    host_source: str


class Manifest(CoreDescription):
    format_version: int
    top: str
    fingerprint: str
    board: str
    clock_mhz: Annotated[int | float, Field(gt=0)]
    input_shape: _Shape
    input_bytes_per_value: int = Field(default=1, ge=1, le=2)
    input_signed: bool
    input_scale: _Constant
    input_zero_point: _Constant
    input_low: int
    input_high: int
    input_rounding: str
    input_bipolar: bool
    input_steps: _Steps = ()
    input_dtype: str = "float32"
    outputs: PositiveInt
    output_scale: _Constant
    output_offset: _Constant
    classes: list[str]
    link: LinkDescription | None = Field(default=None, exclude_if=lambda value: value is None)
    front_end: FrontEndDescription | None = Field(
        default=None, exclude_if=lambda value: value is None
    )

    def to_classifier_manifest(self) -> Manifest:
        """Describe the module that takes frames, which is the top unless there is a front end."""
        if (front_end := self.front_end) is None:
            return self
        top, bytes_per_beat = front_end.classifier_top, front_end.classifier_bytes_per_beat
        changes = {"top": top, "bytes_per_beat": bytes_per_beat, "front_end": None}
        return self.model_copy(update=changes)

    def to_host_manifest(self) -> Manifest:
        """Describe the module that a DMA or a link connects to. Its latency bounds any silence."""
        if (front_end := self.front_end) is None:
            return self
        changes = {
            "top": front_end.host_top,
            "sources": [*self.sources, front_end.host_source],
            "latency_cycles": front_end.max_idle_cycles,
        }
        return self.model_copy(update=changes)
