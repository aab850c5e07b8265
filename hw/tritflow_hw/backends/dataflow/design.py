"""An elaborated design: every block with its parameters, the resources, and the timing."""

from dataclasses import dataclass

from tritflow_hw.backends.dataflow.blocks import InputPort, OutputPort
from tritflow_hw.backends.dataflow.lowering import LoweredOp
from tritflow_hw.backends.dataflow.schedule import BlockInstance, Schedule
from tritflow_hw.target.cost_model import SliceUsage
from tritflow_hw.target.resources import Resources


@dataclass(frozen=True, kw_only=True)
class LayerDesign:
    op: LoweredOp
    instances: tuple[BlockInstance, ...]
    output_stream: Schedule
    datapath: str
    busy_cycles: int
    resources: Resources


@dataclass(frozen=True, kw_only=True)
class Design:
    input_port: InputPort
    layers: tuple[LayerDesign, ...]
    output_port: OutputPort
    cycles_per_frame: int
    latency_cycles: int
    resources: Resources
    flip_flops: int
    slice_usage: SliceUsage
