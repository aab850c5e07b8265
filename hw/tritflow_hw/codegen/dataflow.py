"""Generates the RTL files of a dataflow design: a module for each layer, the core and the top."""

import json
import re

from tritflow_hw.backends.dataflow.design import Design, LayerDesign
from tritflow_hw.codegen.block_modules import (
    get_input_port_parameters,
    get_output_port_parameters,
)
from tritflow_hw.codegen.layer_module import LayerModule, StreamSource
from tritflow_hw.codegen.systemverilog import (
    MODULE_PREFIX,
    collect_library_files,
    render_template,
)
from tritflow_hw.target.cell_costs import CellCosts
from tritflow_ir.activations import Requantiser
from tritflow_ir.ops import Conv, MaxPool, Operation, SumPool

TOP_MODULE = f"{MODULE_PREFIX}_top"
_MAX_INSTANCE_NAME_LENGTH = 40


def make_instance_name(layer_index: int, layer_name: str) -> str:
    """Return an identifier that contains only the letters and digits of a user's `layer_name`."""
    words = re.findall(r"[a-z0-9]+", layer_name.lower())
    return "_".join([f"layer{layer_index}", *words])[:_MAX_INSTANCE_NAME_LENGTH].rstrip("_")


def generate_core_files(design: Design, cell_costs: CellCosts) -> dict[str, str]:
    """Return `tritflow_core` and its submodules, by file name, in compile order."""
    files: dict[str, str] = {}
    modules = []
    input_width = design.input_port.element_count * design.input_port.bit_width
    tensors = [StreamSource("input", input_width)]
    for index, layer in enumerate(design.layers):
        instance_name = make_instance_name(index, layer.op.trace.layer.name)
        sources = [tensors[tensor] for tensor in layer.op.trace.inputs]
        module = LayerModule(layer, instance_name, sources, cell_costs)
        files |= module.pipeline_files
        files[f"{module.module_name}.sv"] = render_template(
            "layer.sv", cell_costs, layer=module, header_lines=_describe_layer(layer)
        )
        modules.append(module)
        tensors.append(StreamSource(instance_name, module.out_data.width))
    files[f"{MODULE_PREFIX}_core.sv"] = render_template(
        "core.sv",
        cell_costs,
        cycles_per_frame=design.cycles_per_frame,
        latency_cycles=design.latency_cycles,
        layers=modules,
        input_parameters=get_input_port_parameters(design.input_port),
        output_parameters=get_output_port_parameters(design.output_port),
    )
    return collect_library_files("".join(files.values()), cell_costs) | files


def generate_top_module(bytes_per_beat: int, cell_costs: CellCosts) -> str:
    return render_template("top.v", cell_costs, bytes_per_beat=bytes_per_beat)


def _describe_layer(design: LayerDesign) -> list[str]:
    trace, stream, encoding = design.op.trace, design.output_stream, design.op.output_encoding
    sign = "+" if encoding.offset > 0 else "-"
    offset = f" {sign} {abs(encoding.offset)}" if encoding.offset else ""
    shapes = (" x ".join(map(str, shape)) for shape in (trace.input_shape, trace.output_shape))
    return [
        f"Layer {json.dumps(trace.layer.name[:80])}: {_describe_operation(trace.layer)}.",
        "Shape:    {} to {}.".format(*shapes),
        f"Datapath: {design.datapath}; busy {design.busy_cycles} of {stream.frame_period} cycles.",
        f"Output:   {_describe_activation(trace.layer)}.",
        f"Beat:     {stream.pixel_count} x {stream.lane_count} (pixels x lanes) codes of"
        f" {encoding.bit_width} bits; value = code{offset}.",
    ]


def _describe_operation(layer: Operation) -> str:
    if not isinstance(layer, Conv | MaxPool | SumPool):
        return layer.describe().replace("\N{MULTIPLICATION SIGN}", " x ")
    kind = "max pool" if isinstance(layer, MaxPool) else "sum pool"
    if isinstance(layer, Conv):
        kind = "depthwise convolution" if layer.depthwise else "convolution"
    window = layer.window
    return f"{kind}, kernel {window.kernel}, stride {window.stride}, padding {window.padding}"


def _describe_activation(layer: Operation) -> str:
    activation = layer.activation
    if isinstance(activation, Requantiser):
        return (
            f"clamp((sum * multiplier + offset) >> shift, {activation.low}, {activation.high}), "
            f"rounded {activation.rounding}"
        )
    return f"{activation.low} + the number of thresholds reached" if activation else "the sum"
