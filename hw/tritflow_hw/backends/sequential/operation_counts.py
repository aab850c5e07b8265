"""Counts the additions and memory accesses that an engine's program needs for one frame."""

from tritflow_hw.backends.sequential.program import Program
from tritflow_hw.manifest import OperationCounts


def count_operations(program: Program) -> OperationCounts:
    """Every lane adds for each weight digit, and the activation unit once for each lane's sum.

    The reads are of operands, one word for all lanes, and of an instruction in each cycle.
    """
    mapping, lane_count = program.mapping, program.engine.lane_count
    additions, reads = 0, sum(program.kernel_cycles)
    writes = mapping.graph.tensors[mapping.port_tensor].shape.size
    for mapped in mapping.kernels:
        kernel = mapped.kernel
        operand_count = kernel.addition_count * mapped.pass_count
        result_count = kernel.shape.channels * mapped.pass_count
        additions += lane_count * (result_count + (0 if kernel.is_maximum else operand_count))
        reads += operand_count
        writes += 0 if kernel.output is None else result_count
    return OperationCounts(additions=additions, memory_reads=reads, memory_writes=writes)
