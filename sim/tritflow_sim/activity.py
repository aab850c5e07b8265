"""Records the switching activity of a build's RTL as SAIF, for the vendors' power tools."""

import re
import tempfile
from pathlib import Path

import numpy as np

from tritflow_common.errors import TritflowError
from tritflow_common.files import atomic_file
from tritflow_hw.build import ACTIVITY, Build
from tritflow_hw.target.device import Platform
from tritflow_ir.types import Integers
from tritflow_sim.harness import compile_harness
from tritflow_sim.stimulus import generate_stimulus
from tritflow_sim.testbench import Testbench
from tritflow_sim.traffic import DEFAULT_TRAFFIC

_BUDGET_CYCLES = 2**18
_MAX_FRAME_COUNT = 64
# Where the accelerator is in the implemented design. Vivado strips the first two levels.
_INSTANCE_PATHS: dict[Platform | None, str] = {
    "pynq": "testbench/system_wrapper/system_i/accelerator/inst",
    "standalone": "testbench/{board_top}/accelerator",
    None: "testbench/accelerator",
}


def write_activity(build: Build, quantised: Integers) -> int:
    """Simulate evenly spaced frames of `quantised` back to back, and return how many.

    In a build that takes samples, only the classifier takes frames, so only it is simulated.
    """
    classifier = build.classifier
    manifest = classifier.typed_manifest
    frame_count = int(np.clip(_BUDGET_CYCLES // manifest.cycles_per_frame, 1, _MAX_FRAME_COUNT))
    frame_count = min(frame_count, len(quantised))
    frames = quantised[np.arange(frame_count) * len(quantised) // frame_count]
    stimulus = generate_stimulus(manifest, frames, DEFAULT_TRAFFIC)
    library = compile_harness(classifier, records_activity=True)
    testbench = Testbench(library, manifest.bytes_per_beat)
    with tempfile.TemporaryDirectory(prefix="tritflow-") as temporary_directory:
        path = Path(temporary_directory, ACTIVITY)
        with testbench.record_activity(path, half_period_ps=round(5e5 / manifest.clock_mhz)):
            testbench.transfer_beats(
                stimulus.data,
                stimulus.inputs,
                stimulus.outputs,
                timeout_cycles=stimulus.timeout_cycles,
            )
        text = path.read_text(encoding="utf-8")
    with atomic_file(build.folder / ACTIVITY) as temporary_path:
        temporary_path.write_text(_relocate_instance(text, build), encoding="utf-8")
    return frame_count


def _relocate_instance(text: str, build: Build) -> str:
    """Put the classifier's scope at its path in the design, and name the RTL in the header."""
    top = build.classifier.top
    match = re.search(rf"^( *)\(INSTANCE {top}\n(.*?)^\1\)\n", text, re.MULTILINE | re.DOTALL)
    if match is None:
        raise TritflowError(f"Verilator's SAIF: expected an instance {top}, got none")
    header = text[text.index("(SAIFILE") : text.index("(INSTANCE")].rstrip(" ")
    header = header.replace("(PROGRAM_NAME", f'(DESIGN "{build.fingerprint}")\n(PROGRAM_NAME')
    link = build.typed_manifest.link
    names = _INSTANCE_PATHS[build.board.platform].format(board_top=link and link.top).split("/")
    if build.typed_manifest.front_end:
        # On a board, the host's wrapper instantiates the top, which instantiates the detector.
        names += ["detector"] * (2 if build.board.platform else 1) + ["classifier"]
    opening = "".join(f"(INSTANCE {name}\n" for name in names)
    return header + opening + match[2] + ")\n" * (len(names) + 1)
