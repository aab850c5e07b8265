"""The netlist of a pipeline that never stalls."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace

from tritflow_hw.netlist.cells import Multiply, Register, Value, Wire
from tritflow_hw.netlist.memory import Memory


@dataclass
class Stage:
    """The cells of one clock cycle. The next stage reads `registers`."""

    wires: list[Wire] = field(default_factory=list)
    registers: list[Register] = field(default_factory=list)


@dataclass(eq=False, kw_only=True)
class Netlist:
    """A pipeline whose constants repeat every `phase_count` beats.

    The input and output ports are arrays of elements. With `holds_output`, the last stage's
    registers keep their value until the next beat. One that `is_wiring` has no registers.
    """

    phase_count: int
    input_element_width: int
    holds_output: bool
    stages: list[Stage] = field(default_factory=list)
    memories: dict[str, Memory] = field(default_factory=dict)
    outputs: list[Value] = field(default_factory=list)
    output_element_width: int = 0
    input_count: int = 0  # The input elements that are read.
    is_wiring: bool = False

    @property
    def latency(self) -> int:
        return 0 if self.is_wiring else len(self.stages)

    @property
    def output_width(self) -> int:
        return len(self.outputs) * self.output_element_width

    @property
    def dsp_count(self) -> int:
        values = (register.value for stage in self.stages for register in stage.registers)
        return sum(value.dsp_count for value in values if isinstance(value, Multiply))

    def iterate_assignments(self) -> Iterator[Wire | Register]:
        for stage in self.stages:
            yield from stage.wires
            yield from stage.registers

    def map_to_block_ram(self, memory_names: Collection[str]) -> Netlist:
        """Return a copy in which exactly the named `memories` are in block RAM."""
        memories = {
            name: replace(memory, block_ram=name in memory_names)
            for name, memory in self.memories.items()
        }
        return replace(self, memories=memories)
