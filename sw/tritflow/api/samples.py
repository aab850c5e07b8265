"""Joins a model's stored front end to the builds that take ADC samples."""

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from tritflow.runtime.dataset import Dataset
from tritflow.runtime.formats import open_file
from tritflow.runtime.frames import list_paths, resolve_model_settings
from tritflow.runtime.preprocessing import Preprocessing
from tritflow.runtime.recordings import Recording
from tritflow.runtime.spectrogram import (
    Detector,
    create_front_end,
    create_model_front_end,
    get_step_columns,
    read_integer_samples,
)
from tritflow_common.errors import TritflowError, add_error_context
from tritflow_common.files import PathLike
from tritflow_hw.build import Build
from tritflow_hw.front_end.sample_input import SampleInput
from tritflow_ir.network import Network
from tritflow_ir.quantiser import InputQuantiser

_MAX_DEFAULT_STEP_SECONDS = 0.5


def resolve_sample_input(
    network: Network, rate: float | None = None, step: float | None = None
) -> SampleInput:
    """Return the front end of `network` at `rate`, which defaults to that of its training data.

    The default `step` is the longest within half a second that divides `predict`'s default.
    """
    front_end, rate = create_model_front_end(network.metadata, network.input_shape, rate)
    if network.quantiser != InputQuantiser() or network.input_shape[2] != 1:
        raise TritflowError(
            "expected frames for this model, got samples; it does not take one channel of "
            "unscaled bytes"
        )
    settings = Preprocessing.from_metadata(network.metadata)
    mean_rate, doppler_rate = settings.source_rates or (1, 1)
    doppler_rate *= rate / mean_rate
    assert settings.seconds
    if step is None:
        default_columns = get_step_columns(front_end, rate, None)
        max_columns = get_step_columns(front_end, rate, _MAX_DEFAULT_STEP_SECONDS)
        step_columns = max(math.gcd(default_columns, count + 1) for count in range(max_columns))
    elif step < settings.seconds:
        step_columns = get_step_columns(front_end, rate, step)
    else:
        raise TritflowError(f"step: expected less than a frame, {settings.seconds:g} s, got {step}")
    return SampleInput(
        front_end=front_end, step_columns=step_columns, rate=rate, doppler_rate=doppler_rate
    )


def open_detector(build: Build | None, network: Network) -> Detector | None:
    """Return the simulated RTL of a build that takes samples, or None for any other."""
    if build is None or (description := build.typed_manifest.front_end) is None:
        return None
    from tritflow_sim.detector import DetectorStream

    samples = resolve_sample_input(network, description.rate)
    return Detector(
        samples.front_end,
        description.rate,
        description.step_columns,
        partial(DetectorStream, build),
    )


def open_sample_recordings(
    build: Build, network: Network, data: Dataset | PathLike, options: Mapping[str, Any]
) -> list[Iterable[np.ndarray]]:
    """Return the blocks of integer samples of each recording in `data`, if `build` takes any."""
    if isinstance(data, Dataset) or (detector := open_detector(build, network)) is None:
        return []
    settings = Preprocessing.from_metadata(network.metadata).apply_options(**options)
    recordings: list[Iterable[np.ndarray]] = []
    for path in list_paths(data):
        with add_error_context(path):
            if isinstance(contents := open_file(path, settings, network.input_shape), Recording):
                axes = resolve_model_settings(settings, contents, network.input_shape)
                front_end = create_front_end(axes, contents.rate, contents.doppler_rate)
                detector.require_front_end(front_end, contents.rate)
                recordings.append(read_integer_samples(contents, front_end))
    return recordings


def verify_sample_input(
    build: Build, network: Network, recordings: Sequence[Iterable[np.ndarray]], seed: int
) -> int:
    """Check a build's front end on `recordings`, or if there are none on generated signals.

    Returns the number of windows compared, which is 0 for a build that takes frames.
    """
    if (detector := open_detector(build, network)) is None:
        return 0
    from tritflow_sim.detector_verification import verify_detector

    return verify_detector(build, network, detector.front_end, recordings or None, seed=seed)
