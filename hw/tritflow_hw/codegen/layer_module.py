"""Connects the blocks of one dataflow layer into a module."""

from typing import NamedTuple

import numpy as np

from tritflow_hw.backends.dataflow.blocks import Join, JoinQueue, SlidingWindow
from tritflow_hw.backends.dataflow.design import LayerDesign
from tritflow_hw.codegen.block_modules import (
    StreamBlock,
    get_block_module,
    get_join_parameters,
    get_queue_parameters,
)
from tritflow_hw.codegen.systemverilog import MODULE_PREFIX, emit_pipeline
from tritflow_hw.netlist.cells import (
    Concat,
    Constant,
    Instance,
    Parameters,
    Signal,
    Slice,
    Value,
    Wire,
    ZeroExtend,
)
from tritflow_hw.netlist.pipeline import Netlist
from tritflow_hw.target.cell_costs import CellCosts
from tritflow_ir.types import Integers

type _Ports = tuple[dict[str, Value], dict[str, Signal]]  # Inputs and outputs, by name.


class StreamSource(NamedTuple):
    """The core's nets `{name}_valid` and `{name}_data`, the latter of `width` bits."""

    name: str
    width: int


class StreamPort(NamedTuple):
    source: str
    valid: Signal
    data: Signal


class LayerModule:
    """The module of `layer`, which reads `sources`. `pipeline_files` holds its generated modules.

    `items` are its net declarations, assignments and instances, in order.
    """

    def __init__(
        self,
        layer: LayerDesign,
        instance_name: str,
        sources: list[StreamSource],
        cell_costs: CellCosts,
    ) -> None:
        self.instance_name, self.module_name = instance_name, f"{MODULE_PREFIX}_{instance_name}"
        self.items: list[Signal | Wire | Instance] = []
        self.pipeline_files: dict[str, str] = {}
        prefixes = [f"in{index}" for index in range(len(sources))] if layer.op.is_join else ["in"]
        self.input_ports = [
            StreamPort(name, *_create_stream_signals(prefix, width))
            for prefix, (name, width) in zip(prefixes, sources, strict=True)
        ]
        _, self.out_valid, self.out_data = self.input_ports[0]
        self._cell_costs, self._joined_width = cell_costs, layer.op.input_encoding.bit_width
        self._queues: list[tuple[JoinQueue, Instance]] = []
        self._deferred_pad: tuple[Signal, int] | None = None
        self._pop = Signal.from_width("join_pop", len(sources))

        pipeline_count = sum(isinstance(block, Netlist) for block, _ in layer.instances)
        pipeline_names = iter(["sums", "activation"] if pipeline_count == 2 else ["arithmetic"])
        for position, (block, element_indices) in enumerate(layer.instances):
            match block:
                case Netlist():
                    self._add_pipeline(block, element_indices, next(pipeline_names))
                case JoinQueue():
                    self._add_queue(block, element_indices)
                case Join():
                    self._add_join(block)
                case _:
                    self._add_library_block(block, element_indices, position)

    def _add_pipeline(self, netlist: Netlist, element_indices: Integers, name: str) -> None:
        module = f"{self.module_name}_{name}"
        in_data = _select_elements(self.out_data, element_indices, netlist.input_element_width)
        self.pipeline_files[f"{module}.sv"] = emit_pipeline(
            netlist,
            module_name=module,
            input_width=in_data.width,
            title=f"The {name} of {self.module_name}.",
            cell_costs=self._cell_costs,
        )
        self._add_stream_instance(module, name, {}, in_data, netlist.output_width)

    def _add_library_block(
        self, block: StreamBlock, element_indices: Integers, position: int
    ) -> None:
        library_name, parameters, element_width, output_width = get_block_module(block)
        module, name = f"{MODULE_PREFIX}_{library_name}", f"{library_name}{position}"
        if element_width:
            in_data = _select_elements(self.out_data, element_indices, element_width)
            pad_ports: _Ports = {}, {}
            if isinstance(block, SlidingWindow):
                pad_ports = self._create_pad_ports(block, element_indices, name)
            self._add_stream_instance(module, name, parameters, in_data, output_width, pad_ports)
            return
        inputs, self.out_valid = {"in_valid": self.out_valid}, Signal.from_width(f"{name}_valid", 1)
        index = Signal.from_width(f"{name}_index", output_width)
        outputs = {"out_valid": self.out_valid, "index": index}
        self._add_instance(Instance(module, name, parameters, inputs, outputs))

    def _create_pad_ports(
        self, window: SlidingWindow, element_indices: Integers, name: str
    ) -> _Ports:
        """Each part of the input is padded with the previous window's tap that it comes from."""
        in_pad: Value = Constant(0, window.part_count)
        if self._deferred_pad:
            pad, elements_per_tap = self._deferred_pad
            taps = element_indices.reshape(window.part_count, -1)[:, 0] // elements_per_tap
            in_pad = _select_elements(pad, taps, 1)
        out_pad = Signal.from_width(f"{name}_pad", window.tap_count)
        self._deferred_pad = (out_pad, window.element_count) if window.defers_padding else None
        return {"in_pad": in_pad}, {"out_pad": out_pad}

    def _add_stream_instance(
        self,
        module: str,
        name: str,
        parameters: Parameters,
        in_data: Value,
        output_width: int,
        other_ports: _Ports = ({}, {}),
    ) -> None:
        inputs = {"in_valid": self.out_valid, "in_data": in_data, **other_ports[0]}
        self.out_valid, self.out_data = _create_stream_signals(name, output_width)
        outputs = {"out_valid": self.out_valid, "out_data": self.out_data, **other_ports[1]}
        self._add_instance(Instance(module, name, parameters, inputs, outputs))

    def _add_queue(self, queue: JoinQueue, element_indices: Integers) -> None:
        """End one operand's chain of blocks, and start the next one's."""
        index = len(self._queues)
        name = f"queue{index}"
        inputs = {
            "in_valid": self.out_valid,
            "in_data": _select_elements(self.out_data, element_indices, queue.bit_width),
            "pop": Slice(self._pop, index, 1),
        }
        valid, data = _create_stream_signals(name, queue.word_width)
        available = Signal.from_width(f"{name}_available", 1)
        outputs = {"available": available, "out_valid": valid, "out_data": data}
        parameters = get_queue_parameters(queue)
        instance = Instance(f"{MODULE_PREFIX}_queue", name, parameters, inputs, outputs)
        if not self._queues:
            self.items.append(self._pop)
        self._add_instance(instance)
        self._queues.append((queue, instance))
        if index + 1 < len(self.input_ports):
            _, self.out_valid, self.out_data = self.input_ports[index + 1]

    def _add_join(self, join: Join) -> None:
        """The joined data is each queue's elements in turn, zero-extended to one width."""
        parts: list[Value] = []
        for queue, instance in self._queues:
            data, width = instance.outputs["out_data"], queue.bit_width
            if width == self._joined_width:
                parts.append(data)
            else:
                elements = (Slice(data, lsb, width) for lsb in range(0, data.width, width))
                parts += [ZeroExtend(element, self._joined_width) for element in elements]
        joined = Concat(tuple(reversed(parts)))
        self.out_valid, self.out_data = _create_stream_signals("join", joined.width)
        available = [instance.outputs["available"] for _, instance in reversed(self._queues)]
        inputs = {"available": Concat(tuple(available))}
        outputs = {"pop": self._pop, "out_valid": self.out_valid}
        parameters = get_join_parameters(join)
        self.items += [
            self.out_valid,
            Wire(self.out_data, joined),
            Instance(f"{MODULE_PREFIX}_join", "join_control", parameters, inputs, outputs),
        ]

    def _add_instance(self, instance: Instance) -> None:
        self.items += [*instance.outputs.values(), instance]


def _create_stream_signals(name: str, width: int) -> tuple[Signal, Signal]:
    return Signal.from_width(f"{name}_valid", 1), Signal.from_width(f"{name}_data", width)


def _select_elements(data: Signal, indices: Integers, element_width: int) -> Value:
    """Concatenate the elements of `data` at `indices`, lowest first. A negative index gives 0."""
    is_zero = indices < 0
    continues_run = np.where(is_zero[:-1], is_zero[1:], np.diff(indices) == 1)
    parts = [
        Constant(0, len(run) * element_width)
        if run[0] < 0
        else Slice(data, int(run[0]) * element_width, len(run) * element_width)
        for run in np.split(indices, np.flatnonzero(~continues_run) + 1)
    ]
    if len(parts) > 1:
        return Concat(tuple(reversed(parts)))
    return data if isinstance(parts[0], Slice) and parts[0].width == data.width else parts[0]
