"""The shipped driver reads every file type as the host does, on a PYNQ image's libraries."""

import json
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from matplotlib import colormaps
from PIL import Image
from scipy.io import savemat, wavfile

from random_networks import ChainFactory
from tritflow.api.compile import compile_model
from tritflow.api.emulate import emulate
from tritflow.data import Preprocessing
from tritflow.runtime.frames import read_frames
from tritflow.runtime.preprocessing import METADATA_KEY

IMAGE_VERSIONS = {
    "3.1": ["3.10", "1.21.5", "1.8.0", "9.0.1"],
    "4.0": ["3.12", "1.26.4", "1.11.4", "10.2.0"],
}
HOST_LIBRARIES = ["soundfile", "h5py", "onnx", "tritflow_hw"]
NETWORK = ChainFactory(0, (8, 8, 1)).dense(6).network()

PIXELS = np.random.default_rng(0).integers(0, 256, (8, 8), np.uint8)
GRADIENT = np.add.outer(4 * np.arange(32), 3 * np.arange(40)).astype(np.uint8)
JET_GRADIENT = colormaps["jet"](GRADIENT, bytes=True)[..., :3]
SAMPLE_RATE = 2000
CHIRP = 0.5 * np.exp(2j * np.pi * 100 * np.square(np.arange(2 * SAMPLE_RATE) / SAMPLE_RATE))
CHIRP_IQ = np.stack([CHIRP.real, CHIRP.imag], axis=1)
RECORDING = {"seconds": 1.0, "max_doppler": 500.0, "size": 8}
ORIENTATION_TAG = 0x112


def write_image(pixels, path, **options):
    Image.fromarray(pixels).save(path, **options)


def write_rotated_image(path):
    exif = Image.Exif()
    exif[ORIENTATION_TAG] = 6
    write_image(PIXELS, path, exif=exif)


def write_multipage_tiff(path):
    write_image(PIXELS, path, save_all=True, append_images=[Image.fromarray(~PIXELS)])


def write_palette_image(path):
    Image.fromarray(JET_GRADIENT).quantize().save(path)


def write_wav(samples, path):
    wavfile.write(path, SAMPLE_RATE, samples)


# Each case is a file name, a function that writes the file, and the model's reader options.
CASES = {
    "gray.png": (partial(write_image, PIXELS), {}),
    "16-bit.png": (partial(write_image, PIXELS.astype(np.uint16)), {}),
    "resized.png": (partial(write_image, GRADIENT), {"crop": "2:30,4:", "size": 8}),
    "gray.bmp": (partial(write_image, PIXELS), {}),
    "gray.jpg": (partial(write_image, PIXELS), {}),
    "rotated.jpg": (write_rotated_image, {}),
    "gray.tiff": (partial(write_image, PIXELS), {}),
    "rotated.tiff": (write_rotated_image, {}),
    "lzw.tiff": (partial(write_image, PIXELS, compression="tiff_lzw"), {}),
    "float.tiff": (partial(write_image, PIXELS.astype(np.float32)), {}),
    "multipage.tiff": (write_multipage_tiff, {}),
    "jet.png": (partial(write_image, JET_GRADIENT), {"colormap": "jet", "size": 8}),
    "jet.jpg": (partial(write_image, JET_GRADIENT), {"colormap": "jet", "size": 8}),
    "palette.png": (write_palette_image, {"colormap": "jet", "size": 8}),
    "table.csv": (lambda path: np.savetxt(path, PIXELS, "%d", ","), {}),
    "semicolons.csv": (lambda path: np.savetxt(path, PIXELS + 0.25, "%.2f", ";"), {}),
    "frame.npy": (lambda path: np.save(path, PIXELS), {}),
    "frame.mat": (lambda path: savemat(path, {"frame": PIXELS}), {}),
    "compressed.mat": (lambda path: savemat(path, {"frame": PIXELS}, do_compression=True), {}),
    "iq.npy": (lambda path: np.save(path, CHIRP), RECORDING | {"rate": SAMPLE_RATE, "iq": True}),
    "mono.wav": (
        partial(write_wav, (2**15 * CHIRP.real).astype(np.int16)),
        RECORDING | {"iq": False},
    ),
    "iq.wav": (partial(write_wav, CHIRP_IQ.astype(np.float32)), RECORDING | {"iq": True}),
}


def get_input_path(directory, name):
    return directory / name / f"input{Path(name).suffix}"


@pytest.fixture(scope="module")
def cases_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("files")
    for name, (write_file, options) in CASES.items():
        (directory / name).mkdir()
        write_file(get_input_path(directory, name))
        metadata = {METADATA_KEY: Preprocessing().apply_options(**options).to_json()}
        (directory / name / "preprocessing.json").write_text(json.dumps(metadata))
    return directory


@pytest.fixture(scope="module")
def dense_build(tmp_path_factory):
    return compile_model(NETWORK, tmp_path_factory.mktemp("dense"))


@pytest.fixture(scope="module", params=IMAGE_VERSIONS)
def board_results(request, dense_build, cases_directory):
    script = Path(__file__).with_name("classify_files.py")
    emulate(dense_build, script, [str(cases_directory), *HOST_LIBRARIES], pynq=request.param)
    return json.loads((cases_directory / "results.json").read_text()) | {"release": request.param}


def test_emulated_board_has_the_libraries_of_its_image(board_results):
    assert board_results["versions"] == IMAGE_VERSIONS[board_results["release"]]
    assert board_results["host_libraries"] == []


@pytest.mark.parametrize("name", CASES)
def test_board_logits_equal_host_logits(board_results, cases_directory, name):
    metadata = json.loads((cases_directory / name / "preprocessing.json").read_text())
    path, preprocessing = (
        get_input_path(cases_directory, name),
        Preprocessing.from_metadata(metadata),
    )
    preprocessing = preprocessing.apply_options(rate=preprocessing.rate)
    batches = read_frames(path, preprocessing, NETWORK.input_shape)
    quantised = NETWORK.quantise(np.concatenate([batch.frames for batch in batches]))
    assert len(np.unique(quantised)) > 4, "a constant frame would hide a misread file"
    assert board_results[name] == NETWORK.real_logits(NETWORK.run(quantised)).tolist()
