"""Assembles the tables of an engine's program, and computes its timing."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tritflow_hw.backends.sequential.activation import ChannelConstants
from tritflow_hw.backends.sequential.addressing import build_address_tables
from tritflow_hw.backends.sequential.instructions import assemble_pass, encode_channels
from tritflow_hw.backends.sequential.kernel import Kernel, StoredTensor
from tritflow_hw.backends.sequential.lanes import LaneMapping
from tritflow_hw.backends.sequential.scheduling import allocate_rows, schedule_tasks
from tritflow_hw.backends.sequential.tables import Table, list_field_widths
from tritflow_hw.engine_parameters import EngineParameters
from tritflow_ir.activations import Requantiser

# The cycles of a pass beside its instructions, and of an input row beside its beats.
_PASS_OVERHEAD_CYCLES = 2
_OUTPUT_HANDSHAKE_CYCLES = 1

_Columns = Mapping[str, Sequence[int]]


@dataclass(frozen=True, kw_only=True)
class Program:
    """`channel_addresses` and `kernel_cycles` have an entry for each kernel of `mapping`."""

    engine: EngineParameters
    mapping: LaneMapping
    tables: dict[str, Table]
    channel_addresses: list[int]
    kernel_cycles: list[int]
    cycles_per_frame: int

    @property
    def latency_cycles(self) -> int:
        """Both the first input beat and the last logit count as part of the frame's period."""
        return self.cycles_per_frame - _PASS_OVERHEAD_CYCLES - 1


def assemble_program(
    mapping: LaneMapping,
    engine: EngineParameters,
    constants: Sequence[Sequence[ChannelConstants]],
    *,
    min_depths: Mapping[str, int] | None = None,
) -> Program:
    """With `min_depths`, the tables are writable and at least that deep."""
    tasks, tensors = schedule_tasks(mapping), mapping.graph.tensors
    allocation = allocate_rows(mapping, tasks)
    addresses = build_address_tables(mapping, allocation)

    instructions: list[int] = []
    last_channels: list[bool] = []
    routines, kernel_cycles, channel_addresses = defaultdict(list), [], []
    for index, mapped in enumerate(mapping.kernels):
        kernel, channels = mapped.kernel, encode_channels(mapped.kernel.digits, engine.delta_width)
        is_output, cycles = kernel.output is None, 0
        channel_addresses.append(len(last_channels))
        # A pass ends when its logit is accepted, so each logit has its own.
        for group in [[channel] for channel in channels] if is_output else [channels]:
            routines[index].append(
                _describe_kernel(kernel, tensors, engine)
                | {
                    "instruction_address": len(instructions),
                    "patch_address": addresses.patch_addresses[index],
                    "channel_address": len(last_channels),
                    "last_column": len(mapped.grid) - 1,
                }
            )
            stream = assemble_pass(group, engine.lane_count, engine.write_stage)
            instructions += stream
            last_channels += [False] * (len(group) - 1) + [True]
            cycles += len(stream) + _PASS_OVERHEAD_CYCLES + is_output * _OUTPUT_HANDSHAKE_CYCLES
        kernel_cycles.append(cycles * mapped.pass_count)

    row_count, column_count, channel_count = tensors[mapping.port_tensor].shape
    beats_per_row = column_count * channel_count
    records = []
    for kernel_index, row in tasks:
        tensor: int | None = mapping.port_tensor
        # The fields that an input task does not use repeat a kernel's, so that they stay constant.
        fields = [
            routines[0][0] | {"is_input": 1, "is_output": 0, "last_column": beats_per_row - 1}
        ]
        if kernel_index is not None:
            tensor, fields = mapping.kernels[kernel_index].kernel.output, routines[kernel_index]
        is_last = kernel_index is None and row == row_count - 1
        position = {
            "row": 0 if kernel_index is None else row,
            "write_address": 0 if tensor is None else allocation.row_addresses[tensor][row],
            "is_last": is_last,
        }
        records += [routine | position for routine in fields]
    records[-1]["is_last"] = True

    flat_constants = [channel for channels in constants for channel in channels]
    words = np.array(instructions)
    contents: dict[str, Any] = {
        "task": _transpose_records(records),
        "instruction": {"flag": words & 1, "delta": words >> 1},
        "patch": _transpose_records(entry._asdict() for entry in addresses.patches),
        "row": _transpose_records(entry._asdict() for entry in addresses.rows),
        "column": _transpose_records(entry._asdict() for entry in addresses.columns),
        "channel": _tabulate_channels(flat_constants) | {"is_last": last_channels},
        **_tabulate_thresholds(flat_constants, engine),
    }
    depths = {name: len(next(iter(columns.values()))) for name, columns in contents.items()}
    depths["memory"] = max(2, allocation.word_count)
    depths = {name: max(depth, (min_depths or {}).get(name, 0)) for name, depth in depths.items()}
    engine = engine.model_copy(update={"depths": depths})
    return Program(
        engine=engine,
        mapping=mapping,
        tables={
            name: Table(name, widths, contents[name], depths[name], min_depths is not None)
            for name, widths in list_field_widths(engine).items()
        },
        channel_addresses=channel_addresses,
        kernel_cycles=kernel_cycles,
        cycles_per_frame=sum(kernel_cycles) + row_count * (beats_per_row + _PASS_OVERHEAD_CYCLES),
    )


def _describe_kernel(
    kernel: Kernel, tensors: Sequence[StoredTensor], engine: EngineParameters
) -> dict[str, int]:
    min_code, max_code = 0, 2**engine.element_width - 1
    if is_requantised := isinstance(kernel.activation, Requantiser):
        assert kernel.output is not None
        offset = tensors[kernel.output].offset
        min_code = max(min_code, kernel.activation.low - offset)
        max_code = min(max_code, kernel.activation.high - offset)
    pad_value, source = kernel.pad_value, tensors[kernel.source]
    return {
        "is_input": 0,
        "is_output": kernel.output is None,
        "is_depthwise": kernel.is_depthwise,
        "is_maximum": kernel.is_maximum,
        "has_thresholds": kernel.activation is not None and not is_requantised,
        "pad_code": 0 if pad_value is None else pad_value - source.offset,
        "min_code": min_code,
        "max_code": max_code,
    }


def _transpose_records(records: Iterable[Mapping[str, Any]]) -> dict[str, list[int]]:
    columns = defaultdict(list)
    for record in records:
        for field, value in record.items():
            columns[field].append(value)
    return columns


def _tabulate_channels(channels: Sequence[ChannelConstants]) -> dict[str, list[int]]:
    has_thresholds = np.array([bool(channel.thresholds) for channel in channels])
    addresses = (has_thresholds.cumsum() - 1) * has_thresholds
    return _transpose_records(map(vars, channels)) | {"threshold_address": addresses.tolist()}


def _tabulate_thresholds(
    channels: Sequence[ChannelConstants], engine: EngineParameters
) -> dict[str, _Columns]:
    """Return a table for each level of a binary search, by channel and the code's higher bits."""
    levels, rows = engine.threshold_levels, [c.thresholds for c in channels if c.thresholds]
    thresholds = np.full((max(2, len(rows)), 2**levels - 1), 2**engine.threshold_width - 1)
    for padded, row in zip(thresholds, rows, strict=False):
        padded[: len(row)] = row
    steps = [2 ** (levels - level) for level in range(levels)]
    return {
        f"threshold{level}": {"value": thresholds[:, step // 2 - 1 :: step].ravel().tolist()}
        for level, step in enumerate(steps)
    }
