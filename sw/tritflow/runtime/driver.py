"""The driver's API, on any transport. A build's `tritflow_driver.py` exports its public names."""

import argparse
import json
import math
import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tritflow.runtime.activity import NO_ACTIVITY, find_active_frames
from tritflow.runtime.confidence import classify_logits, list_class_names
from tritflow.runtime.diagnostics import format_shape
from tritflow.runtime.loader import ProgramLoader, read_image
from tritflow.runtime.manifest import create_quantiser
from tritflow.runtime.transport import (
    REBUILD_HINT,
    Transport,
    require_build_file,
    require_logit_count,
)
from tritflow.runtime.value_check import ValueCheck
from tritflow_common.errors import TritflowError, add_error_context
from tritflow_common.loader_protocol import IMAGE_FILE, ProgramIdentity

if TYPE_CHECKING:
    from tritflow.runtime.spectrogram import Detector

_MAX_CHECKED_VALUES = 2**19  # Per call; checking every value would be slower than the DMA.


class Prediction(NamedTuple):
    """For each frame: a class name or "no activity", its probability, and the real logits."""

    labels: np.ndarray
    confidences: np.ndarray
    logits: np.ndarray


class WindowResult(NamedTuple):
    """One window of a stream, from `start` to `end` seconds after its first sample."""

    start: float
    end: float
    label: str
    confidence: float
    active: bool
    logits: np.ndarray


class Accelerator:
    """Connects to the accelerator of the build in `folder`, and runs the self-test.

    On a PYNQ board this loads the bitstream and sets its clock. A board without a processor is
    reached through the serial `port`, which defaults to the environment's `TRITFLOW_PORT`.

    `folder` defaults to `default_directory`, which in a build is that of `tritflow_driver.py`.
    A transfer that is `timeout` seconds overdue raises `TritflowError`. After any error the
    hardware is reset, so the next call is unaffected. An instance is not thread-safe.
    Input that is unlike the model's training data is rejected, unless `check_input` is False.
    """

    default_directory = Path()

    def __init__(
        self,
        folder: str | os.PathLike[str] | None = None,
        *,
        port: str | os.PathLike[str] | None = None,
        frames_per_transfer: int | None = None,
        timeout: float = 1.0,
        check_input: bool = True,
    ) -> None:
        if frames_per_transfer is not None and frames_per_transfer < 1:
            raise TritflowError(
                f"frames_per_transfer: expected at least 1, got {frames_per_transfer}"
            )
        self.check_input = check_input
        self._read_build(Path(folder or self.default_directory).absolute())
        image = read_image(self.folder) if "engine" in self.manifest else None
        self.transport = self._open_transport(port, frames_per_transfer, timeout)
        self._loader: ProgramLoader | None = None
        if image is not None:
            self._loader = ProgramLoader(self.transport, image, self.manifest["bytes_per_beat"])
        try:
            self.transport.require_usable()
            self.self_test()
        except BaseException:
            self.close()
            raise

    @property
    def clock_mhz(self) -> float:
        return self.transport.clock_mhz

    @property
    def frames_per_transfer(self) -> int:
        return self.transport.frames_per_transfer

    @property
    def timeout(self) -> float:
        return self.transport.timeout

    @timeout.setter
    def timeout(self, seconds: float) -> None:
        self.transport.timeout = seconds

    def predict(self, frames: Any) -> Prediction:
        """Classify N x rows x columns (x channels) frames, or one, in the data's own units."""
        batch = self._validate_frames(frames)
        logits = self.integer_logits(batch)
        return self._create_prediction(logits, find_active_frames(batch, self._metadata))

    def integer_logits(self, frames: Any) -> np.ndarray:
        """Return the hardware's N x outputs integers for the same `frames` as `predict` takes."""
        batch = self._validate_frames(frames)
        if self.check_input:
            stride = 1 + min(batch.size // _MAX_CHECKED_VALUES, len(batch) // 16)
            self._value_check.check_frames(batch[::stride])
        return self._stream_frames(batch, self._quantise_frames)

    def predict_file(
        self, path: str | os.PathLike[str], *, rate: float | None = None
    ) -> Iterator[Prediction]:
        """Classify an image, matrix or recording, batch by batch, preprocessed as in training.

        `rate` is the sample rate in Hz of a recording whose file does not state it. The file
        readers may need Pillow and SciPy.
        """
        # These take long to compile on a board, and `predict` does not need them.
        from tritflow.runtime.frames import read_frames
        from tritflow.runtime.preprocessing import Preprocessing

        settings = Preprocessing.from_metadata(self._metadata)
        settings = settings.apply_options(check_input=self.check_input, rate=rate)
        settings = replace(settings, detector=self._open_detector())
        try:
            for batch in read_frames(path, settings, self.input_shape):
                logits, active = batch.logits, batch.active
                if logits is None:
                    if self.check_input:
                        with add_error_context(batch.file):
                            self._value_check.check_frames(
                                batch.frames, is_spectrogram=batch.is_spectrogram
                            )
                    logits = self._stream_frames(batch.frames, self._quantise_frames)
                if active is None:
                    active = find_active_frames(batch.frames, self._metadata)
                yield self._create_prediction(logits, active)
        except ModuleNotFoundError as error:
            raise TritflowError(f"{path}: the reader needs {error.name}; install it") from None

    def stream(self, blocks: Iterable[Any], *, rate: float | None = None) -> Iterator[WindowResult]:
        """Yield each window's result as soon as `blocks` of ADC counts complete it.

        A block has any length. Its values are real, or for I/Q complex or in pairs; FMCW chirps
        follow one another. `rate` defaults to the build's, or else to that of the training data.
        A build that takes frames runs the front end on this host.
        """
        from tritflow.runtime.sample_streaming import convert_adc_block
        from tritflow.runtime.spectrogram import (
            create_model_front_end,
            get_step_columns,
            open_stream,
            split_detections,
        )

        if detector := self._open_detector():
            rate = rate or detector.rate
        front_end, rate = create_model_front_end(self._metadata, self.input_shape, rate)
        if detector:
            detector.require_front_end(front_end, rate)
        step_columns = (
            detector.step_columns if detector else get_step_columns(front_end, rate, None)
        )
        stream = open_stream(front_end, step_columns, detector)
        results = (stream.push(convert_adc_block(block, iq=front_end.iq)) for block in blocks)
        for index, (frame, active, logits) in enumerate(split_detections(results)):
            if logits is None:
                [logits] = self._stream_frames(frame[None, ..., None], self._quantise_frames)
            labels, confidences, rows = self._create_prediction(logits[None], np.array([active]))
            start = index * step_columns * front_end.column_period
            times = start / rate, (start + front_end.span) / rate
            yield WindowResult(*times, str(labels[0]), float(confidences[0]), active, rows[0])

    def load(self, folder: str | os.PathLike[str]) -> ProgramIdentity:
        """Replace the model by that of the build in `folder`, and run its self-test.

        That build must have been compiled with this one as its `engine`. Returns the IDs and the
        checksum that the hardware reports. After an error, the previous model is still in use.
        """
        loader, directory, previous = self._require_loader(), Path(folder).absolute(), self.folder
        if not (directory / IMAGE_FILE).is_file():
            raise TritflowError(f"folder: expected a build compiled with --engine, got {folder}")
        previous_image = loader.image
        try:
            self._read_build(directory)
            identity = loader.load_image(read_image(directory))
            self.self_test()
        except BaseException:
            loader.image, loader.is_verified = previous_image, False
            self._read_build(previous)
            raise
        return identity

    def read_identity(self) -> ProgramIdentity | None:
        """Return the IDs and checksum of the hardware's program, or None after a failed load."""
        return self._require_loader().read_identity()

    def self_test(self) -> None:
        """Check that the hardware gives the integer model's logits for the stored frames."""
        with np.load(self._require_file("selftest.npz")) as vectors:
            inputs = vectors["samples" if "front_end" in self.manifest else "frames"]
            expected = vectors["logits"]
        try:
            if detector := self._open_detector():
                actual = np.asarray(detector.open_stream().push(inputs).logits)
            else:
                actual = self._stream_frames(inputs, np.asarray)
        except TritflowError as error:
            raise TritflowError(
                f"the self-test failed: {error}. "
                f"If the bitstream is another build's, {REBUILD_HINT}"
            ) from None
        mismatches = np.flatnonzero((actual != expected).any(axis=1))
        if len(mismatches):
            index = mismatches[0]
            raise TritflowError(
                f"the self-test failed on {len(mismatches)} of {len(expected)} frames: expected "
                f"{expected[index, :8].tolist()}, got {actual[index, :8].tolist()}. "
                f"The bitstream is stale or another model's; {REBUILD_HINT}"
            )

    def frames_per_second(self) -> float:
        """Time quantised frames from an array to logits, in a batch of up to 16 transfers."""
        frame_count = 16
        while True:
            frames = np.ones((frame_count, *self.input_shape), self._quantiser.integer_dtype)
            start = time.perf_counter()
            self._stream_frames(frames, np.asarray)
            elapsed = time.perf_counter() - start
            if elapsed > 0.5 or frame_count > 8 * self.frames_per_transfer:
                return frame_count / elapsed
            frame_count *= 2

    def close(self) -> None:
        """Release the DMA buffers or the serial port."""
        self.transport.close()

    def __enter__(self) -> "Accelerator":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _read_build(self, directory: Path) -> None:
        self.folder = directory
        self.manifest = manifest = json.loads(self._require_file("manifest.json").read_bytes())
        self.input_shape = tuple(manifest["input_shape"])
        logit_names = manifest["classes"] or list(map(str, range(manifest["outputs"])))
        self.classes = np.array(list_class_names(logit_names))
        self._quantiser = create_quantiser(manifest)
        self._metadata = json.loads(self._require_file("preprocessing.json").read_bytes())
        self._value_check = ValueCheck(self._metadata, self._quantiser, self.input_shape)

    def _require_loader(self) -> ProgramLoader:
        if self._loader is None:
            raise TritflowError(f"{self.folder} has fixed weights; compile it with --loadable")
        return self._loader

    def _create_prediction(self, integer_logits: np.ndarray, active: np.ndarray) -> Prediction:
        logits = integer_logits * np.asarray(self.manifest["output_scale"], float)
        logits += self.manifest["output_offset"]
        indices, confidences = classify_logits(logits, self._metadata)
        return Prediction(np.where(active, self.classes[indices], NO_ACTIVITY), confidences, logits)

    def _open_detector(self) -> "Detector | None":
        """Return the hardware's front end, if the build has one."""
        if (description := self.manifest.get("front_end")) is None:
            return None
        from tritflow.runtime.sample_streaming import HardwareStream
        from tritflow.runtime.spectrogram import Detector, create_model_front_end

        model = create_model_front_end(self._metadata, self.input_shape, description["rate"])
        open_stream = partial(HardwareStream, self.transport, self.manifest)
        return Detector(*model, description["step_columns"], open_stream)

    def _require_file(self, name: str) -> Path:
        return require_build_file(self.folder, name)

    def _open_transport(
        self, port: str | os.PathLike[str] | None, frames_per_transfer: int | None, timeout: float
    ) -> Transport:
        """Each transport is imported only when it is used, as it needs its own package."""
        options: dict[str, Any] = {
            "frame_bytes": math.prod(self.input_shape) * self._quantiser.integer_dtype.itemsize,
            "frames_per_transfer": frames_per_transfer,
            "timeout": timeout,
        }
        board = self.manifest["board"]
        try:
            if "link" in self.manifest:
                from tritflow.runtime.serial_transport import SerialTransport

                return SerialTransport(port, self.manifest, **options)
            if port is not None:
                raise TritflowError(f"port: expected none for the {board}, got {port}")
            from tritflow.runtime.pynq_transport import PynqTransport
        except ModuleNotFoundError as error:
            package = "pyserial" if error.name == "serial" else error.name
            raise TritflowError(f"the driver of the {board} needs {package}; install it") from None
        return PynqTransport(self.folder, self.manifest, **options)

    def _validate_frames(self, frames: Any) -> np.ndarray:
        """Return one frame or several as N x H x W x C."""
        array, shape = np.asarray(frames), self.input_shape
        valid_shapes = [shape, shape[:2]] if shape[2] == 1 else [shape]
        if array.shape[1:] not in valid_shapes and array.shape not in [*valid_shapes, (0,)]:
            raise TritflowError(
                f"frames: expected N x {format_shape(shape)}, got {format_shape(array.shape)}"
            )
        if array.dtype.kind not in "biuf":
            raise TritflowError(f"frames: expected real numbers, got {array.dtype}")
        return array.reshape(-1, *shape)

    def _quantise_frames(self, frames: np.ndarray) -> np.ndarray:
        if frames.dtype.kind == "f" and np.isnan(frames).any():
            raise TritflowError("frames: expected numbers, got NaN")
        return self._quantiser(frames)

    def _stream_frames(self, frames: np.ndarray, quantise: Callable[..., np.ndarray]) -> np.ndarray:
        """Return the integer logits. Quantising a transfer overlaps with the previous one."""
        if "front_end" in self.manifest:
            raise TritflowError(
                "expected samples for this build, got frames; use `stream`, or a recording"
            )
        logits = np.empty((len(frames), self.manifest["outputs"]), np.int32)
        step, in_flight = self.frames_per_transfer, None
        with self._loader.verify_program() if self._loader else self.transport.reset_on_error():
            for start in range(0, len(frames), step):
                chunk = np.ascontiguousarray(quantise(frames[start : start + step]))
                count = len(chunk)
                cycles = count * self.manifest["cycles_per_frame"] + self.manifest["latency_cycles"]
                self.transport.send_packet(
                    chunk.reshape(count, -1).view(np.uint8),
                    max_word_count=count * logits.shape[1],
                    cycles=cycles,
                )
                if in_flight is not None:
                    self._receive_logits(in_flight)
                in_flight = logits[start : start + count]
            if in_flight is not None:
                self._receive_logits(in_flight)
        return logits

    def _receive_logits(self, logits: np.ndarray) -> None:
        reply = self.transport.receive_reply()
        require_logit_count(reply, logits.size)
        logits[:] = reply.reshape(logits.shape)


def main(directory: Path) -> None:
    """Run the command line of `tritflow_driver.py` on the build in `directory`."""
    parser = argparse.ArgumentParser(description="Test the accelerator, or classify files on it.")
    parser.add_argument("files", nargs="*", help="images, matrices or recordings to classify")
    parser.add_argument(
        "--rate", type=float, metavar="HZ", help="sample rate of recordings that do not state it"
    )
    parser.add_argument(
        "--no-input-check", action="store_true", help="accept input unlike the training data"
    )
    parser.add_argument("--port", help="the serial port of a board without a processor")
    arguments = parser.parse_args()
    check_input = not arguments.no_input_check
    try:
        with Accelerator(directory, port=arguments.port, check_input=check_input) as accelerator:
            if not arguments.files:
                _print_throughput(accelerator)
            for file in arguments.files:
                for labels, confidences, _ in accelerator.predict_file(file, rate=arguments.rate):
                    for label, confidence in zip(labels, confidences, strict=True):
                        print(f"{file}\t{label}\t{confidence:.3f}")
    except (TritflowError, OSError, RuntimeError) as error:
        sys.exit(f"tritflow_driver: error: {error}")


def _print_throughput(accelerator: Accelerator) -> None:
    max_rate = accelerator.clock_mhz * 1e6 / accelerator.manifest["cycles_per_frame"]
    print(f"Self-test passed at {accelerator.clock_mhz:g} MHz.", flush=True)
    if front_end := accelerator.manifest.get("front_end"):
        print(f"It gives {front_end['results_per_second']:.3g} results per second of samples.")
        return
    rate = accelerator.frames_per_second()
    print(f"Measured {rate:,.0f} frames/s; the accelerator's limit is {max_rate:,.0f}.")
