"""Writes a build's self-checking testbench, its FuseSoC core file and its IP-XACT description."""

from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tritflow_common.templates import create_template_environment
from tritflow_hw.manifest import Manifest
from tritflow_hw.packaging.stamping import create_header_lines
from tritflow_hw.target.board import Board
from tritflow_ir.types import Integers

_TESTBENCH_DIRECTORY = "testbench"
_TESTBENCH_BUDGET_CYCLES = 2**15
_MIN_TESTBENCH_FRAMES = 2


class Port(NamedTuple):
    name: str
    direction: str
    width: int = 1


def write_core_files(
    directory: Path, manifest: Manifest, board: Board, *, beats: Integers, logits: Integers
) -> None:
    """`beats` is frames x beats x bytes, and `logits` is what the integer model gives for them."""
    frame_count = max(_MIN_TESTBENCH_FRAMES, _TESTBENCH_BUDGET_CYCLES // manifest.cycles_per_frame)
    beats = beats[:frame_count].reshape(-1, manifest.bytes_per_beat)
    words = logits[:frame_count].astype("<i4").reshape(-1, 1).view(np.uint8)
    name = manifest.top.removesuffix("_top")
    testbench = f"{_TESTBENCH_DIRECTORY}/{name}_testbench.sv"
    vectors = {f"{_TESTBENCH_DIRECTORY}/{name}_{kind}.hex": kind for kind in ("inputs", "logits")}
    (directory / _TESTBENCH_DIRECTORY).mkdir()
    for path, rows in zip(vectors, (beats, words), strict=True):
        text = rows[:, ::-1].tobytes().hex("\n", rows.shape[1])
        (directory / path).write_text(text + "\n", encoding="ascii")

    files = {testbench: "testbench.sv.j2", f"{name}.core": "fusesoc.core.j2"}
    if board.device.family.vendor == "amd":
        files["component.xml"] = "component.xml.j2"
    environment = create_template_environment(Path(__file__).with_name("templates"))
    context = {
        "name": name,
        "version": version("tritflow"),
        "header_lines": create_header_lines(directory),
        "manifest": manifest,
        "ports": _list_ports(manifest),
        "testbench": testbench,
        "vectors": {kind: path for path, kind in vectors.items()},
        "beat_count": len(beats),
        "logit_count": len(words),
        "timeout_cycles": 4
        * (manifest.cycles_per_frame + manifest.to_host_manifest().latency_cycles),
    }
    for path, template in files.items():
        text = environment.get_template(template).render(context)
        (directory / path).write_text(text, encoding="utf-8")


def _list_ports(manifest: Manifest) -> list[Port]:
    ports = [Port("aclk", "in"), Port("aresetn", "in")]
    streams = ("s_axis", "in", "out", 8 * manifest.bytes_per_beat), ("m_axis", "out", "in", 32)
    for bus, forward, backward, width in streams:
        ports += [Port(f"{bus}_tdata", forward, width), Port(f"{bus}_tvalid", forward)]
        ports += [Port(f"{bus}_tready", backward), Port(f"{bus}_tlast", forward)]
    if manifest.front_end:
        ports += [Port(name, "out") for name in ("m_axis_tuser", "overrun", "class_valid")]
        ports.append(Port("class_index", "out", 8))
    return ports
