"""The order of an array's axes, in NumPy and MATLAB files."""

import h5py
import numpy as np
import pytest
from scipy.io import savemat
from scipy.sparse import csc_matrix

from tritflow.data import Preprocessing, load_dataset
from tritflow.runtime.frames import read_frames
from tritflow.runtime.matlab import read_mat
from tritflow.runtime.resizing import check_allocation, resize_by_area
from tritflow_common.errors import TritflowError


def make_frames(*shape):
    return np.random.default_rng(0).integers(0, 256, shape, dtype=np.uint8)


@pytest.mark.parametrize("shape", [(16, 16, 1), (16, 20, 3), (8, 8, 2), (16, 16, 6)])
def test_channels_first_arrays_are_transposed(tmp_path, shape):
    frames = make_frames(5, *shape)
    np.save(tmp_path / "a.npy", frames.transpose(0, 3, 1, 2))
    np.savez(tmp_path / "a.npz", x=frames.transpose(0, 3, 1, 2), y=[0, 1, 0, 1, 0])
    for name in ("a.npy", "a.npz"):
        np.testing.assert_array_equal(load_dataset(tmp_path / name).x, frames.squeeze())


@pytest.mark.parametrize("shape", [(1, 40, 9), (8, 12, 16)])
def test_ambiguous_channel_axis_needs_channels_last(tmp_path, shape):
    frames = make_frames(4, *shape)
    np.savez(tmp_path / "a.npz", x=frames, y=[0, 1, 0, 1])
    with pytest.raises(TritflowError, match="--channels-last"):
        load_dataset(tmp_path / "a.npz")
    load_dataset(tmp_path / "a.npz", channels_last=True).save(tmp_path / "saved.npz")
    np.testing.assert_array_equal(load_dataset(tmp_path / "saved.npz").x, frames)


@pytest.mark.parametrize("shape", [(7, 12, 12), (7, 12, 16, 1), (12, 12, 12, 1), (7, 12, 16, 3)])
def test_matlab_frames_may_be_first_or_last(tmp_path, shape):
    frames = make_frames(*shape)
    for x in (frames, np.moveaxis(frames, 0, -1)):
        for labels in ({}, {"y": np.array(["a"] * len(frames))}):
            savemat(tmp_path / "a.mat", {"x": x, **labels})
            actual = load_dataset(tmp_path / "a.mat").x
            np.testing.assert_array_equal(actual.squeeze(), frames.squeeze())


def test_ambiguous_frame_axis_is_rejected(tmp_path):
    path, frames = tmp_path / "a.mat", make_frames(7, 12, 16)
    cube, labels = make_frames(8, 8, 8), np.arange(8)
    for variables in ({"x": cube, "y": labels}, {"S": cube}, {"S": np.moveaxis(frames, 0, -1)}):
        savemat(path, variables)
        with pytest.raises(TritflowError, match="first or the last axis"):
            load_dataset(path)
    [batch] = read_frames(path, Preprocessing(), (12, 16, 1))
    np.testing.assert_array_equal(batch.frames[..., 0], frames)
    np.save(tmp_path / "a.npy", make_frames(12, 12, 7))
    with pytest.raises(TritflowError, match="could be H x W x N"):
        load_dataset(tmp_path / "a.npy")


def write_v73_header(path):
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")


def test_matlab_v73_gives_same_arrays_as_v7(tmp_path):
    def add_array(name, values, matlab_class):
        file[name] = np.atleast_2d(values).T
        file[name].attrs["MATLAB_class"] = np.bytes_(matlab_class)
        return file[name]

    frames, iq, names = make_frames(4, 5, 6), np.array([1 + 2j, 3 - 4j]), ["walk", "sit down é"]
    sparse = csc_matrix(np.eye(3, 4))
    variables = {"S": frames, "radar": {"iq": iq}, "names": np.array(names, object), "M": sparse}
    savemat(tmp_path / "v7.mat", variables)
    with h5py.File(tmp_path / "v73.mat", "w", userblock_size=512) as file:
        add_array("S", frames, "uint8")
        add_array("radar/iq", iq.view([("real", "f8"), ("imag", "f8")]), "double")
        texts = [
            add_array(f"#refs#/{name}", np.uint16([*map(ord, name)]), "char") for name in names
        ]
        add_array("names", np.array([text.ref for text in texts], h5py.ref_dtype), "cell")
        file["M/data"], file["M/ir"], file["M/jc"] = sparse.data, sparse.indices, sparse.indptr
        file["M"].attrs["MATLAB_sparse"] = 3
        add_array("unused", np.uint64([0, 0]), "double").attrs["MATLAB_empty"] = 1
    write_v73_header(tmp_path / "v73.mat")
    np.testing.assert_equal(read_mat(tmp_path / "v73.mat"), read_mat(tmp_path / "v7.mat"))


@pytest.mark.parametrize("is_external", [False, True])
def test_matlab_v73_rejects_oversized_and_external_data(tmp_path, is_external):
    (tmp_path / "other.bin").write_bytes(bytes(64))
    with h5py.File(tmp_path / "a.mat", "w", userblock_size=512) as file:
        if is_external:
            file.create_dataset("S", (8, 8), "u1", external=str(tmp_path / "other.bin"))
        else:
            file.create_dataset("S", (10**6, 10**6), "f8", chunks=(64, 64))
    write_v73_header(tmp_path / "a.mat")
    with pytest.raises(TritflowError, match="other files" if is_external else "expected at most"):
        load_dataset(tmp_path / "a.mat")


def test_oversized_resize_is_rejected_before_allocating():
    check_allocation(512, (4096, 4096), 1)
    with pytest.raises(TritflowError, match=r"2,000 frames of 4096 x 4096 need 31\.2 GiB"):
        check_allocation(2000, (4096, 4096), 1)
    with pytest.raises(TritflowError, match="the limit is 8 GiB"):
        resize_by_area(np.broadcast_to(np.uint8(0), (2**22, 16)), (4096, 16))
