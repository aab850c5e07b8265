"""A build that takes samples, in the C++ harness: its logits, status and spectrogram bytes."""

import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tritflow_common.templates import create_template_environment
from tritflow_hw.build import Build
from tritflow_ir.detector_ports import WindowStatus, count_windows, pack_samples
from tritflow_ir.front_end import Detections
from tritflow_sim.libraries import compile_bare_library
from tritflow_sim.stimulus import UNSTABLE_BEAT_MESSAGE
from tritflow_sim.testbench import BEAT_DTYPE, FifoOverflowError, Testbench, UnstableBeatError
from tritflow_sim.traffic import SimulationError

_PROBE_MODULE = "tritflow_detector_probe"


class DetectorOutput(NamedTuple):
    """Each window's frame, integer logits and status, and the cycle of each sample's handshake."""

    frames: np.ndarray
    logits: np.ndarray
    status: WindowStatus
    sample_cycles: np.ndarray


def compile_detector(build: Build) -> Path:
    host = build.host
    environment = create_template_environment(Path(__file__).parent)
    rows, columns, _ = host.typed_manifest.input_shape
    text = environment.get_template("detector_probe.sv.j2").render(
        top=host.top, pixel_count=rows * columns
    )
    with tempfile.TemporaryDirectory(prefix="tritflow-") as directory:
        probe = Path(directory, f"{_PROBE_MODULE}.sv")
        probe.write_text(text, encoding="utf-8")
        return compile_bare_library([*host.sources, probe], _PROBE_MODULE)


class DetectorStream:
    """One instance of the detector after a reset, with random initial state from `seed`."""

    def __init__(self, build: Build, seed: int = 0) -> None:
        self._manifest = build.typed_manifest
        assert self._manifest.front_end
        self._description = self._manifest.front_end
        self._testbench = Testbench(compile_detector(build), 4, seed)
        self._sample_count = 0

    def push(self, samples: np.ndarray) -> Detections:
        """As `FrontEndStream.push`, with the logits."""
        output = self.run_samples(samples)
        return Detections(output.frames, output.status.active, output.logits)

    def run_samples(
        self,
        samples: np.ndarray,
        *,
        input_pauses: np.ndarray | int = 0,
        output_pauses: np.ndarray | int = 0,
    ) -> DetectorOutput:
        """Send samples x channels, and receive the windows that they complete.

        `input_pauses` delays each sample by that many cycles. `output_pauses` stalls each logit and
        status word, and broadcasts to windows x (logits + 1).
        """
        rows, columns, _ = self._manifest.input_shape
        logit_count = self._manifest.outputs
        window_count = self._count_windows(len(samples)) - self._count_windows(0)
        self._sample_count += len(samples)
        inputs = np.zeros(len(samples), BEAT_DTYPE)
        outputs = np.zeros((window_count, logit_count + 2 + rows * columns), BEAT_DTYPE)
        inputs["pause"], outputs["pause"][:, : logit_count + 1] = input_pauses, output_pauses
        sent, received = self._transfer(samples, inputs, outputs.ravel())
        if len(sent) < len(inputs) or len(received) < outputs.size:
            raise SimulationError(
                f"the detector stopped after {len(sent):,} of {len(inputs):,} samples and "
                f"{len(received) // outputs.shape[1]} of {window_count} windows"
            )
        received = received.reshape(outputs.shape)
        words = received["word"]
        status = WindowStatus.from_words(words[:, logit_count])
        if (received["last"] != (np.arange(outputs.shape[1]) == logit_count)).any():
            raise SimulationError(f"m_axis_tlast: expected after every {logit_count} logits")
        if (words[:, logit_count + 1] != 3 * ~status.active).any():
            raise SimulationError("m_axis_tuser: expected one value on all logits of a window")
        frames = words[:, logit_count + 2 :].astype(np.uint8).reshape(-1, rows, columns)
        return DetectorOutput(frames, words[:, :logit_count], status, sent["cycle"])

    def interrupt(self, samples: np.ndarray) -> None:
        """Send `samples` and take no output, and then reset the design in mid-computation."""
        self._transfer(samples, np.zeros(len(samples), BEAT_DTYPE), np.zeros(0, BEAT_DTYPE))
        self._testbench.reset_design()
        self._sample_count = 0

    def _count_windows(self, further_sample_count: int) -> int:
        description, sample_count = self._description, self._sample_count + further_sample_count
        return count_windows(sample_count, description.frame_samples, description.step_samples)

    def _transfer(
        self, samples: np.ndarray, inputs: np.ndarray, outputs: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        try:
            return self._testbench.transfer_beats(
                pack_samples(samples),
                inputs,
                outputs,
                timeout_cycles=self._description.max_idle_cycles,
            )
        except UnstableBeatError as error:
            raise SimulationError.from_cycle(error.args[0], UNSTABLE_BEAT_MESSAGE) from None
        except FifoOverflowError as error:
            raise SimulationError.from_cycle(error.args[0], "FIFO overflow") from None
