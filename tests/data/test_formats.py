import io
import struct
import zipfile
import zlib
from unittest.mock import Mock

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st
from matplotlib import colormaps
from PIL import Image
from PIL.PngImagePlugin import putchunk
from scipy.io import savemat
from scipy.sparse import csc_matrix
from threadpoolctl import threadpool_info, threadpool_limits

from random_networks import create_tiny_network
from tritflow.api.predict import predict
from tritflow.data import Preprocessing, load_dataset
from tritflow.runtime.frames import read_frames
from tritflow.runtime.resizing import resize_by_area
from tritflow_common.errors import TritflowError

FRAMES = np.random.default_rng(0).integers(0, 256, (4, 12, 20), dtype=np.uint8)


def write_image(path, frame, mode=None, **options):
    image = Image.fromarray(frame)
    (image.convert(mode) if mode else image).save(path, **options)


def write_npy(path, frame):
    with path.open("wb") as file:
        np.save(file, frame)


WRITERS = {
    "bytes.npy": write_npy,
    "double.NPY": lambda path, frame: write_npy(path, np.asfortranarray(frame, ">f8")),
    "channel.npy": lambda path, frame: write_npy(path, frame[..., None]),
    "plain.npz": lambda path, frame: np.savez(path, frame),
    "axes.mat": lambda path, frame: savemat(path, {"S": frame * 1.0, "x": range(20), "y": 1}),
    "struct.mat": lambda path, frame: savemat(path, {"data": {"power": frame, "who": "me"}}),
    "sparse.mat": lambda path, frame: savemat(path, {"S": csc_matrix(frame * 1.0)}),
    "numpy.csv": lambda path, frame: np.savetxt(path, frame, delimiter=","),
    "tabs.tsv": lambda path, frame: np.savetxt(path, frame, "%d", "\t"),
    "gray.png": write_image,
    "gray.PNG": lambda path, frame: write_image(path, frame, "RGB"),
    "opaque.png": lambda path, frame: write_image(path, frame, "RGBA"),
    "palette.png": lambda path, frame: write_image(path, frame, "P"),
    "deep.png": lambda path, frame: write_image(path, frame.astype(np.uint16)),
    "gray.bmp": write_image,
    "deep.tif": lambda path, frame: write_image(
        path, frame.astype(np.uint16), compression="tiff_lzw"
    ),
    "float.tiff": lambda path, frame: write_image(path, frame.astype(np.float32)),
}
ALL_WRITERS = WRITERS | {
    "photo.jpg": write_image,
    "mono.wav": lambda path, frame: soundfile.write(path, np.tile(frame.ravel(), 9) / 256, 8000),
}


def write_class_directories(root, name, frames=FRAMES):
    for index, frame in enumerate(frames):
        path = root / name / f"class {index // 2}" / f"é {index} {name}"
        path.parent.mkdir(parents=True, exist_ok=True)
        WRITERS[name](path, frame)
    return root / name


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_same_dataset(tmp_path, name):
    directory = write_class_directories(tmp_path, name)
    dataset = load_dataset(directory)
    np.testing.assert_array_equal(dataset.x, FRAMES, strict=True)
    assert (dataset.y.tolist(), dataset.classes) == ([0, 0, 1, 1], ("class 0", "class 1"))
    means = FRAMES[:, 2:11, 5:].reshape(4, 3, 3, 5, 3).mean(axis=(2, 4))
    resized = load_dataset(directory, crop="2:11,5:", size="3x5")
    np.testing.assert_array_equal(resized.x, np.rint(means).astype(np.uint8), strict=True)


@pytest.mark.parametrize(
    ("frames", "names"),
    [
        (FRAMES.astype(np.uint16) * 3 + 2500, ["deep.png", "deep.tif", "numpy.csv", "axes.mat"]),
        (FRAMES / -4, ["float.tiff", "numpy.csv", "double.NPY"]),
        (FRAMES / 255, ["numpy.csv", "axes.mat", "plain.npz"]),
    ],
    ids=["counts", "decibels", "unit range"],
)
def test_values_keep_their_units(tmp_path, frames, names):
    for name in names:
        directory = write_class_directories(tmp_path, name, frames)
        np.testing.assert_array_equal(load_dataset(directory).x, frames)
        means = frames.reshape(4, 6, 2, 10, 2).mean(axis=(2, 4))
        np.testing.assert_allclose(load_dataset(directory, size=(6, 10)).x, means, rtol=1e-6)


@given(*[st.integers(1, 12)] * 4)
def test_resizing_averages_the_area_covered(rows, columns, new_rows, new_columns):
    frame = FRAMES[0, :rows, :columns]
    fine = frame.repeat(new_rows, 0).repeat(new_columns, 1)
    means = fine.reshape(new_rows, rows, new_columns, columns).mean(axis=(1, 3))
    np.testing.assert_allclose(resize_by_area(frame, (new_rows, new_columns)), means, atol=1e-3)


@pytest.mark.parametrize("name", [name for name in ALL_WRITERS if name[-2:] != "sv"])
@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
@pytest.mark.parametrize("fraction", [0, 0.02, 0.3, 0.7])
def test_truncated_file_is_rejected(tmp_path, name, fraction):
    path = tmp_path / name
    ALL_WRITERS[name](path, np.tile(FRAMES[0], (2, 1)) ^ FRAMES[1:3].reshape(24, 20))
    path.write_bytes(path.read_bytes()[: int(fraction * path.stat().st_size)])
    with pytest.raises(TritflowError, match=f"{name}: .*(empty|truncated)"):
        load_dataset(path)


@pytest.mark.parametrize("name", ALL_WRITERS)
def test_file_of_random_bytes_is_rejected(tmp_path, name):
    (tmp_path / name).write_bytes(FRAMES.tobytes())
    with pytest.raises(TritflowError, match=f"{name}: (expected|the file is not)"):
        load_dataset(tmp_path / name)


@pytest.mark.parametrize(
    ("name", "function"),
    [("a.mat", "tritflow.runtime.matlab._request_arrays"), ("a.png", "PIL.Image.open")],
)
def test_broken_package_is_not_reported_as_a_corrupt_file(tmp_path, monkeypatch, name, function):
    (tmp_path / name).write_bytes(b"data")
    monkeypatch.setattr(function, Mock(side_effect=ImportError("undefined symbol")))
    with pytest.raises(TritflowError, match=r"package .* fails to import \(undefined symbol\)"):
        load_dataset(tmp_path / name)


def test_missing_and_unsupported_files_are_rejected(tmp_path):
    (tmp_path / "a.h5").write_text("a")
    with pytest.raises(TritflowError, match=r"a\.h5: .* got '\.h5'"):
        load_dataset(tmp_path / "a.h5")
    with pytest.raises(TritflowError, match=r"b\.npz: there is no such file"):
        load_dataset(tmp_path / "b.npz")


def test_pickles_are_never_loaded(tmp_path):
    np.savez(tmp_path / "a.npz", x=FRAMES, y=np.array(list("abab"), object))
    np.save(tmp_path / "a.npy", FRAMES.astype(object))
    with pytest.raises(TritflowError, match="'y' contains pickled Python objects"):
        load_dataset(tmp_path / "a.npz")
    with pytest.raises(TritflowError, match="the file contains pickled Python objects"):
        load_dataset(tmp_path / "a.npy")


def test_oversized_declared_shape_is_rejected(tmp_path):
    header = io.BytesIO()
    layout = {"descr": "<f8", "fortran_order": False, "shape": (10**6, 10**4, 10**4)}
    np.lib.format.write_array_header_1_0(header, layout)
    (tmp_path / "a.npy").write_bytes(header.getvalue())
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive:
        archive.writestr("x.npy", header.getvalue())
    for name in ("a.npy", "a.npz"):
        with pytest.raises(TritflowError, match="truncated"):
            load_dataset(tmp_path / name)


@pytest.mark.parametrize("byte_offset", [144, 145, 176], ids=["class", "flags", "type"])
def test_corrupt_matlab_file_does_not_affect_later_files(tmp_path, byte_offset):
    """SciPy follows a null pointer when an array's type is not one that it knows."""
    savemat(tmp_path / "good.mat", {"S": FRAMES[0], "rate": 1})
    content = bytearray((tmp_path / "good.mat").read_bytes())
    content[byte_offset] = 0x08 if byte_offset == 145 else 0xFF
    (tmp_path / "bad.mat").write_bytes(content)
    with pytest.raises(TritflowError, match=r"bad\.mat: expected .* truncated, corrupt"):
        load_dataset(tmp_path / "bad.mat")
    np.testing.assert_array_equal(load_dataset(tmp_path / "good.mat").x[0], FRAMES[0])


def test_matlab_datasets_and_variables_are_read(tmp_path):
    path = tmp_path / "a.mat"
    names = np.array(["walk", "sit down"], object)
    savemat(path, {"x": np.moveaxis(FRAMES, 0, -1), "y": [[0.0], [1], [1], [0]], "classes": names})
    dataset = load_dataset(path)
    np.testing.assert_array_equal(dataset.x, FRAMES)
    assert (dataset.y.tolist(), dataset.classes) == ([0, 1, 1, 0], ("walk", "sit down"))

    savemat(path, {"a": FRAMES[0], "b": FRAMES[1]})
    with pytest.raises(TritflowError, match=r"a \(12 x 20\), b \(12 x 20\); .* --variable"):
        load_dataset(path)
    np.testing.assert_array_equal(load_dataset(path, variable="b").x[0], FRAMES[1])

    savemat(path, {"a": np.zeros((12, 12, 30))})
    assert load_dataset(path).x.shape == (30, 12, 12)
    path.write_bytes(b"MATLAB 7.3 MAT-file".ljust(512))
    with pytest.raises(TritflowError, match="expected a MATLAB file"):
        load_dataset(path)


@pytest.mark.parametrize("name", ["viridis", "turbo", "jet", "hot", "Greys"])
def test_colormap_is_inverted(tmp_path, name):
    write_image(tmp_path / "a.png", colormaps[name](FRAMES[0], bytes=True))
    levels = load_dataset(tmp_path / "a.png", colormap=name).x[0]
    # Some maps give neighbouring levels one color.
    expected, actual = (colormaps[name](frame, bytes=True) for frame in (FRAMES[0], levels))
    np.testing.assert_array_equal(expected, actual)
    assert np.abs(levels - FRAMES[0].astype(int)).max() <= 3


def test_colormap_is_loaded_from_file(tmp_path):
    (tmp_path / "map.csv").write_text("".join(f"{i / 8},0,{1 - i / 8}\n" for i in range(9)))
    write_image(tmp_path / "a.png", np.dstack([FRAMES[0], 0 * FRAMES[0], ~FRAMES[0]]))
    dataset = load_dataset(tmp_path / "a.png", colormap=tmp_path / "map.csv")
    np.testing.assert_array_equal(dataset.x[0], FRAMES[0])


def test_color_image_requires_matching_colormap_or_rgb(tmp_path):
    path, colors = tmp_path / "a.png", colormaps["jet"](FRAMES[0], bytes=True)
    write_image(path, colors)
    with pytest.raises(TritflowError, match=r"a\.png: the image is in color"):
        load_dataset(path)
    with pytest.raises(TritflowError, match="not colors of --colormap"):
        load_dataset(path, colormap="viridis")
    with pytest.raises(TritflowError, match="expected a Matplotlib color map"):
        load_dataset(path, colormap="parula")
    np.testing.assert_array_equal(load_dataset(path, rgb=True).x[0], colors[..., :3])


def test_white_margins_are_rejected(tmp_path):
    colors = colormaps["jet"](FRAMES[0], bytes=True)
    write_image(tmp_path / "a.png", np.pad(colors, [(0, 2), (0, 0), (0, 0)], constant_values=255))
    with pytest.raises(TritflowError, match=r"14% of the pixels .* --crop"):
        load_dataset(tmp_path / "a.png", colormap="jet")


def test_gray_rgb_image_is_one_channel_and_rejects_colormap(tmp_path):
    write_image(tmp_path / "a.png", FRAMES[0], "RGB")
    np.testing.assert_array_equal(load_dataset(tmp_path / "a.png").x[0], FRAMES[0])
    with pytest.raises(TritflowError, match="--colormap does not apply"):
        load_dataset(tmp_path / "a.png", colormap="jet")


def test_transparent_margins_are_rejected_unless_cropped(tmp_path):
    write_image(
        tmp_path / "a.png",
        np.pad(np.dstack([FRAMES[0]] * 3 + [FRAMES[0] | 255]), [(2, 0), (0, 0), (0, 0)]),
    )
    with pytest.raises(TritflowError, match="transparent"):
        load_dataset(tmp_path / "a.png")
    np.testing.assert_array_equal(load_dataset(tmp_path / "a.png", crop="2:,:").x[0], FRAMES[0])


def test_tiff_pages_and_exif_orientation_are_read(tmp_path):
    first, *others = map(Image.fromarray, FRAMES)
    first.save(tmp_path / "a.tif", save_all=True, append_images=others)
    np.testing.assert_array_equal(load_dataset(tmp_path / "a.tif").x, FRAMES)
    exif = Image.Exif()
    exif[0x112] = 3
    first.save(tmp_path / "a.png", exif=exif)
    np.testing.assert_array_equal(load_dataset(tmp_path / "a.png").x[0], FRAMES[0, ::-1, ::-1])


@pytest.mark.parametrize("shape", [(4, 5, 1), (4, 5, 3), (1, 6, 2), (4, 5, 7), (3, 3, 3)])
def test_arrays_may_be_in_model_layout(tmp_path, shape):
    frames = FRAMES.ravel()[: 2 * np.prod(shape)].reshape(2, *shape)
    layouts = [frames.transpose(0, 3, 1, 2), frames.transpose(0, 3, 1, 2).squeeze()]
    layouts += [frames] * (shape != (3, 3, 3)) + [frames.reshape(2, -1)] * (shape[2] == 1)
    for layout in layouts:
        for values, expected in ((layout, frames), (layout[0], frames[:1])):
            np.save(tmp_path / "a.npy", values)
            [batch] = read_frames(tmp_path / "a.npy", Preprocessing(), shape)
            np.testing.assert_array_equal(batch.frames, expected)


def test_channels_last_model_resolves_ambiguous_layout(tmp_path):
    frames = FRAMES.ravel()[:54].reshape(2, 3, 3, 3)
    np.save(tmp_path / "a.npy", frames)
    settings = Preprocessing.from_metadata({"tritflow.input_axes": "HWC"})
    [batch] = read_frames(tmp_path / "a.npy", settings, (3, 3, 3))
    np.testing.assert_array_equal(batch.frames, frames)


def test_16_bit_color_is_rejected(tmp_path):
    with (tmp_path / "a.png").open("wb") as file:
        file.write(b"\x89PNG\r\n\x1a\n")
        putchunk(file, b"IHDR", struct.pack(">IIBBxxx", 1, 1, 16, 2))
        putchunk(file, b"IDAT", zlib.compress(struct.pack(">xHHH", 2500, 2500, 2500)))
        putchunk(file, b"IEND")
    with pytest.raises(TritflowError, match="16-bit grayscale"):
        load_dataset(tmp_path / "a.png")


@pytest.mark.parametrize(
    "read", [load_dataset, lambda path: list(predict(create_tiny_network(), path))]
)
def test_blas_has_one_thread_while_files_are_read(tmp_path, monkeypatch, read):
    def record_thread_counts(frame, size):
        thread_counts.extend(
            pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"
        )
        return frame

    thread_counts = []
    monkeypatch.setattr("tritflow.runtime.frames.resize_frame", record_thread_counts)
    np.save(tmp_path / "a.npy", np.zeros(create_tiny_network().input_shape))
    with threadpool_limits(2, "blas"):
        read(tmp_path / "a.npy")
    assert set(thread_counts) == {1}
