"""Records the stream accesses of a project's C simulation, and replays them with bounded FIFOs."""

import re
from collections import Counter, defaultdict, deque


def add_stream_tracing(directory):
    """Make `hls::stream` print each access. Only the C++ decides their order."""
    header = directory / "firmware/ap_types/hls_stream.h"
    text = header.read_text()
    for signature, access in (
        ("__STREAM_T__ read() {", "read"),
        ("void write(const __STREAM_T__& tail) {", "write"),
    ):
        assert signature in text
        statement = f'std::cout << "{access} " << _name << std::endl;'
        text = text.replace(signature, f"{signature} {statement}")
    header.write_text(text)


def read_fifo_depths(directory):
    top = (directory / "firmware/tritflow_hls.cpp").read_text()
    return {name: int(depth) for name, depth in re.findall(r"variable=(\w+) depth=(\d+)", top)}


def split_trace(directory, output):
    """Return each layer's accesses in one frame. C simulation runs the layers one by one."""
    top = (directory / "firmware/tritflow_hls.cpp").read_text()
    aliases = dict(re.findall(r"auto& (\w+) = (\w+);", top))
    internal_streams = read_fifo_depths(directory)
    writers, readers = {}, {}
    for index, arguments in enumerate(re.findall(r"::\w+<.*>\((.*)\); //", top)):
        for name in (aliases.get(name, name) for name in arguments.split(", ")):
            if name in internal_streams:
                (readers if name in writers else writers)[name] = index
    layers = defaultdict(list)
    for access, name in re.findall(r"^(read|write) (\w+)$", output, re.MULTILINE):
        if name in internal_streams:
            layers[(readers if access == "read" else writers)[name]].append((access, name))
    assert len(layers) == len({*writers.values(), *readers.values()})
    return list(layers.values())


def delay_writes(accesses, pipeline_depth):
    """Move each write after `pipeline_depth` further reads of the layer's first input."""
    first_input = next((name for access, name in accesses if access == "read"), None)
    read_count, keys = 0, []
    for access, name in accesses:
        read_count += (access, name) == ("read", first_input)
        keys.append(read_count + (pipeline_depth if access == "write" else 0))
    return [accesses[index] for index in sorted(range(len(keys)), key=keys.__getitem__)]


def has_deadlock(layers, depths, *, pipeline_depth, frame_count=2):
    """Run every layer until all are finished or blocked. The ports never block."""
    queues = [deque(delay_writes(accesses, pipeline_depth) * frame_count) for accesses in layers]
    occupancies, is_running = Counter(), True
    while is_running:
        is_running = False
        for queue in queues:
            while queue:
                access, name = queue[0]
                occupancy = occupancies[name] + (1 if access == "write" else -1)
                if not 0 <= occupancy <= depths[name]:
                    break
                occupancies[name], is_running = occupancy, True
                queue.popleft()
    return any(queues)
