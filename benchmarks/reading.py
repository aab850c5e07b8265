"""Whole commands, start-up included, on files in the page cache. The images are simulated
spectrograms, each rolled to be different. The recordings are 16-bit stereo WAV noise at 44.1 kHz,
classified by the reference network with a 3 s window that slides 1.5 s at a time.
"""

from dataclasses import replace

import numpy as np
import soundfile
from matplotlib import colormaps
from PIL import Image

from benchmarks.measurement import Measurement, get_shared_path, measure_command
from tritflow.data import load_dataset, simulated_dataset
from tritflow.modelfile import load_model, save_model

TITLE = "Reading data"

_SAMPLE_RATE = 44_100


def run_benchmark(directory, is_trial):
    dataset = simulated_dataset()
    yield Measurement("Simulate the built-in data set", measure_command("dataset").seconds, "s")

    jet_options = ("--colormap", "jet")
    for count in (16,) if is_trial else (1_600, 16_000):
        for kind, suffix, options in (("grey PNG", "png", ()), ("jet JPEG", "jpg", jet_options)):
            images = _write_images(directory / f"{count}-{suffix}", dataset, count, suffix)
            usage = measure_command("dataset", images, "-o", directory / "data.npz", *options)
            max_seconds = 15 if count == 16_000 else None
            yield Measurement(
                f"Load {count:,} {kind} images of 64 x 64", usage.seconds, "s", max_seconds
            )

    count = 16 if is_trial else 1_600
    images = _write_images(directory / "large", dataset, count, "jpg", (480, 800))
    usage = measure_command(
        "dataset", images, *jet_options, "--crop", "304:496,:", "--size", "64x64"
    )
    yield Measurement(f"Load, crop and resize {count:,} jet JPEGs of 800 x 480", usage.seconds, "s")

    network = load_model(get_shared_path("models/reference.onnx"))
    image = next(images.rglob("*.jpg"))
    stored = load_dataset(image, colormap="jet", size="64x64").create_metadata()
    save_model(replace(network, metadata=stored), directory / "model.onnx")
    usage = measure_command("predict", directory / "model.onnx", image)
    yield Measurement("Classify one jet JPEG of 800 x 480", usage.seconds, "s", at_most=1)

    save_model(replace(network, metadata=dataset.create_metadata()), directory / "model.onnx")
    for minutes in (1,) if is_trial else (6, 60):
        _write_noise(directory / "iq.wav", minutes)
        usage = measure_command("predict", directory / "model.onnx", directory / "iq.wav")
        yield Measurement(f"Classify {minutes} minutes of I/Q", usage.seconds, "s")
        yield Measurement(f"Peak memory for {minutes} minutes", usage.megabytes, "MB", at_most=500)


def _write_images(directory, dataset, count, suffix, size=(64, 64)):
    for index in range(count):
        shift, source = divmod(index * 7, len(dataset))
        frame = np.roll(dataset.x[source], divmod(shift, 64), (0, 1))
        pixels = colormaps["jet"](frame, bytes=True)[..., :3] if suffix == "jpg" else frame
        path = directory / dataset.classes[dataset.y[source]] / f"{index}.{suffix}"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).resize(size).save(path, quality=90)
    return directory


def _write_noise(path, minutes):
    minute = np.random.default_rng(0).integers(-3000, 3000, (60 * _SAMPLE_RATE, 2), np.int16)
    with soundfile.SoundFile(path, "w", _SAMPLE_RATE, 2, "PCM_16") as file:
        for _ in range(minutes):
            file.write(minute)
