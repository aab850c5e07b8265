"""Sizes the output port's FIFO, and computes the latency from port to port."""

from tritflow_hw.backends.dataflow.blocks import InputPort, OutputPort
from tritflow_hw.backends.dataflow.lowering import OffsetEncoding
from tritflow_hw.integers import next_power_of_two
from tritflow_hw.target.cost_model import CostModel
from tritflow_ir.network import Network

PORT_LATENCY_CYCLES = 4


def count_output_planes(network: Network) -> int:
    """Return the channels that the output port sends one after another; 1 if it keeps the order."""
    shape = network.traces[-1].output_shape
    return shape.channels if network.channels_first_output and shape[:2] != (1, 1) else 1


def compute_latency_cycles(
    input_port: InputPort, computed_cycle: int, *, logit_count: int, plane_count: int
) -> int:
    """Logits leave once they are computed, but not before the whole frame has been accepted.

    `computed_cycle` is that of the last logit, for which a transposed frame's first logit waits.
    """
    first_read_cycle = max(input_port.last_transfer_cycle, computed_cycle if plane_count > 1 else 0)
    return max(computed_cycle, first_read_cycle + logit_count - 1) + PORT_LATENCY_CYCLES


def create_output_port(
    encoding: OffsetEncoding,
    costs: CostModel,
    *,
    logit_count: int,
    plane_count: int,
    max_frames: int,
) -> OutputPort:
    depth = max_frames * logit_count
    if plane_count == 1:
        # Pointers wrap freely at a power of two, so that is preferred unless it costs block RAM.
        depths = next_power_of_two(depth + 1), depth + 1
        depth = min(depths, key=lambda depth: costs.estimate_ram(encoding.bit_width, depth).bram18s)
    return OutputPort(
        bit_width=encoding.bit_width,
        offset=encoding.offset,
        logit_count=logit_count,
        plane_count=plane_count,
        max_frames=max_frames,
        depth=depth,
    )
