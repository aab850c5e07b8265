"""Streams ADC samples to a build that has the front end in its RTL."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from tritflow.runtime.diagnostics import format_shape
from tritflow.runtime.sample_scaling import split_channels
from tritflow.runtime.transport import Transport
from tritflow_common.errors import TritflowError
from tritflow_ir.detector_ports import WindowStatus, count_windows, pack_samples
from tritflow_ir.front_end import Detections


class HardwareStream:
    """As `FrontEndStream`, with logits instead of frames. Creating one resets the accelerator."""

    def __init__(self, transport: Transport, manifest: Mapping[str, Any]) -> None:
        self._transport, self._description = transport, manifest["front_end"]
        self._word_count = manifest["outputs"] + 1
        self._sample_count = self._window_count = 0
        self._unsent_beats: list[np.ndarray] = []
        transport.require_usable()
        transport.reset()

    def push(self, samples: np.ndarray) -> Detections:
        """Send samples x channels, and return the results of the windows that they complete."""
        frame_samples, step_samples = map(self._description.get, ("frame_samples", "step_samples"))
        beats, replies = pack_samples(samples), []
        with self._transport.reset_on_error():
            while len(beats):
                window_end = frame_samples + self._window_count * step_samples
                part, beats = np.split(beats, [window_end - self._sample_count])
                self._sample_count += len(part)
                self._unsent_beats.append(part)
                if (
                    count_windows(self._sample_count, frame_samples, step_samples)
                    > self._window_count
                ):
                    replies.append(self._exchange_window())
                    self._window_count += 1
            if self._unsent_beats and self._transport.send_ahead(
                np.concatenate(self._unsent_beats)
            ):
                self._unsent_beats.clear()
        words = np.array(replies, np.int32).reshape(-1, self._word_count)
        frames = np.empty((len(words), 0, 0), np.uint8)
        return Detections(frames, WindowStatus.from_words(words[:, -1]).active, words[:, :-1])

    def _exchange_window(self) -> np.ndarray:
        description, beats = self._description, np.concatenate(self._unsent_beats)
        self._unsent_beats.clear()
        transform_count = len(beats) // (description["hop"] * description["samples_per_chirp"])
        cycles = transform_count * description["cycles_per_transform"]
        reply = self._transport.exchange_packet(
            beats.tobytes(),
            max_word_count=self._word_count,
            cycles=cycles + description["max_idle_cycles"],
        )
        if len(reply) != self._word_count:
            raise TritflowError(
                f"received a short packet: expected {self._word_count} words, got {len(reply)}"
            )
        return reply


def convert_adc_block(block: Any, *, iq: bool) -> np.ndarray:
    """Return a block of ADC counts as int16 samples x channels.

    With `iq` the counts are complex, or have a last axis of I and Q.
    """
    array = np.asarray(block)
    if array.dtype.kind not in "iufc":
        raise TritflowError(f"samples: expected numbers, got {array.dtype}")
    if not array.size:
        return np.empty((0, 1 + iq), np.int16)
    is_complex = array.dtype.kind == "c"
    is_paired = is_complex or (array.ndim > 1 and array.shape[-1] == 2)
    if is_paired != iq:
        expected = "complex values, or a last axis of I and Q" if iq else "one real channel"
        raise TritflowError(
            f"samples: expected {expected}, got {array.dtype} of {format_shape(array.shape)}"
        )
    values = split_channels(array) if is_complex else array.reshape(-1, 1 + iq)
    with np.errstate(invalid="ignore"):
        integers = values.astype(np.int16)
    if (integers != values).any():
        raise TritflowError(
            "samples: expected ADC counts, integers from -32768 to 32767, "
            f"got {values[integers != values][0]:g}"
        )
    return integers
