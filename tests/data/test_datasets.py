import ast
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy.io import savemat

import tritflow.runtime
from tritflow.cli import main
from tritflow.data import UNLABELLED, Dataset, Preprocessing, load_dataset
from tritflow_common.errors import TritflowError

FRAMES = np.random.default_rng(1).integers(0, 256, (4, 8, 10), dtype=np.uint8)
METACHARACTER_NAME = '<b>"; $x'


def write_files(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, str):
            (root / name).write_text(content)
        else:
            Image.fromarray(content).save(root / name, "PNG")
    return root


@pytest.fixture
def data_directory(tmp_path):
    names = [
        f"{METACHARACTER_NAME}/P01 a.png",
        f"{METACHARACTER_NAME}/P2.png",
        "e\u0301/day/P1.png",
        "e\u0301/P10.png",
    ]
    return write_files(tmp_path / "data", dict(zip(names, FRAMES, strict=True)))


def test_directories_give_classes_and_file_names_give_groups(data_directory):
    dataset = load_dataset(data_directory, groups=r"^P(\d+)")
    assert dataset.classes == (METACHARACTER_NAME, "é")
    assert dataset.groups.tolist() == [1, 2, 10, 1]
    assert dataset.source[3] == "é/day/P1.png"
    assert set(load_dataset(data_directory, groups="(.)/").groups) == {"x", "é"}
    with pytest.raises(TritflowError, match=r"does not match .*P2\.png"):
        load_dataset(data_directory, groups=r"P\d\d")
    with pytest.raises(TritflowError, match="expected a regular expression"):
        load_dataset(data_directory, groups="(")


def test_hidden_files_are_skipped_and_other_types_are_logged(data_directory, caplog):
    hidden = [
        ".git/a.png",
        f"{METACHARACTER_NAME}/._P2.png",
        "__MACOSX/a/b.png",
        f"{METACHARACTER_NAME}/Thumbs.db",
    ]
    write_files(data_directory, dict.fromkeys(hidden, "junk"))
    assert len(load_dataset(data_directory)) == 4
    assert not caplog.text
    write_files(data_directory, {"labels.csv": "a", f"{METACHARACTER_NAME}/clip.gif": "a"})
    assert len(load_dataset(data_directory)) == 4
    assert "labels.csv" in caplog.text
    assert "clip.gif" in caplog.text


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"0/odd.png": FRAMES[0, :5]}, r"odd\.png is 5 x 10, but .* is 8 x 10"),
        ({"none/.keep": ""}, "none: the directory contains no data files"),
        ({"z/bad.jpg": "not an image"}, r"bad\.jpg: expected .* truncated, corrupt"),
        ({"z/nan.csv": "1,nan\n2,3"}, r"nan\.csv: frame 0: .* got NaN"),
        ({"z/inf.csv": "1,-Inf\n2,3"}, r"inf\.csv: frame 0: .* got an infinite value"),
    ],
)
def test_invalid_file_is_named_and_old_output_is_kept(
    data_directory, tmp_path, capsys, files, message
):
    output = tmp_path / "data.npz"
    output.write_text("earlier")
    with pytest.raises(TritflowError, match=message):
        load_dataset(write_files(data_directory, files))
    assert main(["dataset", str(data_directory), "-o", str(output)]) == 1
    assert len(capsys.readouterr().err.splitlines()) == 1
    assert output.read_text() == "earlier"


def test_symlink_loop_is_rejected(data_directory):
    (data_directory / METACHARACTER_NAME / "again").symlink_to(data_directory)
    with pytest.raises(TritflowError, match="links back"):
        load_dataset(data_directory)


def test_directory_without_subdirectories_is_unlabelled(data_directory):
    assert load_dataset(data_directory / METACHARACTER_NAME).classes == (UNLABELLED,)


def test_duplicates_are_reported_where_they_could_leak(data_directory, caplog):
    write_files(data_directory, {f"{METACHARACTER_NAME}/P2 copy.png": FRAMES[1]})
    load_dataset(data_directory, groups=r"P(\d+)")
    assert not caplog.text
    assert load_dataset(data_directory).groups.tolist() == [0, 1, 1, 3, 4]
    write_files(data_directory, {"z/P7.png": FRAMES[0]})
    caplog.clear()
    load_dataset(data_directory, groups=r"P(\d+)")
    leak, conflict = caplog.messages
    assert "could leak across folds" in leak
    assert "z/P7.png (frame 3) = " + METACHARACTER_NAME + "/P01 a.png" in leak
    assert "another class" in conflict


def test_dataset_command_saves_frames_and_preprocessing(data_directory, tmp_path, capsys):
    output, sheet = tmp_path / "out.npz", tmp_path / "sheet.png"
    options = ["--crop", "0:8,2:", "--size", "4", "--groups", r"P(\d+)"]
    assert (
        main(["dataset", str(data_directory), "-o", str(output), "--sheet", str(sheet), *options])
        == 0
    )
    summary = capsys.readouterr().out
    assert "4 frames of 4 x 4" in summary
    assert f"{METACHARACTER_NAME}       2       2" in summary
    saved = load_dataset(output)
    assert saved.preprocessing == Preprocessing(crop=(0, 8, 2, None), size=(4, 4))
    assert Preprocessing.from_metadata(saved.create_metadata()) == saved.preprocessing
    assert (saved.classes, saved.groups.tolist()) == ((METACHARACTER_NAME, "é"), [1, 2, 10, 1])
    np.testing.assert_array_equal(load_dataset(output, crop="0:8,2:", size="4").x, saved.x)
    with pytest.raises(TritflowError, match="already cropped or resized"):
        load_dataset(output, size="2")
    assert len(Image.open(sheet).getcolors(10**6)) > 100
    assert main(["dataset", str(output), "-o", str(output)]) == 1


@pytest.mark.parametrize(
    ("arrays", "y", "classes"),
    [
        ({"y": [5, 1, 10, 1]}, [1, 0, 2, 0], ("1", "5", "10")),
        ({"y": [[1.0], [0], [0], [1]], "classes": [b"a", b"b"]}, [1, 0, 0, 1], ("a", "b")),
        ({"y": list("baab")}, [1, 0, 0, 1], ("a", "b")),
        ({"y": list("baab"), "classes": list("bca")}, [0, 2, 2, 0], ("b", "c", "a")),
    ],
)
def test_labels_may_be_numbers_or_names(tmp_path, arrays, y, classes):
    np.savez(tmp_path / "a.npz", x=FRAMES, **arrays)
    dataset = load_dataset(tmp_path / "a.npz")
    assert (dataset.y.tolist(), dataset.classes) == (y, classes)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"y": None}, "expected the arrays x and y"),
        ({"y": [0, 1]}, "y: expected 4 entries, .* got 2"),
        ({"y": [0, 0.5, 1, 1]}, "expected integers"),
        ({"y": np.eye(4)}, "one label per frame"),
        ({"y": [1, 2, 1, 2], "classes": ["a", "b"]}, "labels from 0 to 1"),
        ({"y": list("abab"), "classes": ["a"]}, "label 'b'"),
        ({"classes": ["a", "a"]}, "distinct names"),
        ({"groups": [1]}, "groups: .* got 1"),
        ({"groups": [1, 1, np.nan, 2]}, "groups: .* got NaN"),
        ({"x": FRAMES[0]}, "N x H x W"),
        ({"x": FRAMES[:0], "y": []}, "no frames"),
        ({"x": FRAMES * 1j}, "real numbers"),
        ({"format_version": 2}, "newer Tritflow"),
        ({"format_version": "one"}, "format_version"),
        ({"preprocessing": "{"}, "corrupt"),
        ({"preprocessing": '{"format_version": 1, "crop": [1]}'}, "crop"),
        (
            {"preprocessing": '{"format_version": 1, "colormap": "jet"}'},
            "256 hexadecimal RGB colors",
        ),
    ],
)
def test_malformed_dataset_is_rejected(tmp_path, arrays, message):
    arrays = {"x": FRAMES, "y": [0, 1, 0, 1]} | arrays
    np.savez(tmp_path / "a.npz", **{k: v for k, v in arrays.items() if v is not None})
    with pytest.raises(TritflowError, match=rf"a\.npz: .*{message}"):
        load_dataset(tmp_path / "a.npz")


@pytest.mark.parametrize(
    "option",
    [
        *({"crop": crop} for crop in ("1,2", "0:99,:", 3)),
        *({"size": size} for size in ("0", "big", 2.5)),
        {"rate": -1},
        {"colourmap": "jet"},
    ],
)
def test_invalid_option_is_named(data_directory, option):
    with pytest.raises(TritflowError, match=next(iter(option))):
        load_dataset(data_directory, **option)


@pytest.mark.parametrize("labels", ["y", "Y"])
def test_array_names_may_be_uppercase(tmp_path, labels):
    np.savez(tmp_path / "a.npz", **{"X": FRAMES, labels: [0, 1, 1, 0]})
    savemat(tmp_path / "a.mat", {"X": np.moveaxis(FRAMES, 0, -1), labels: [0, 1, 1, 0]})
    for name in "a.npz", "a.mat":
        dataset = load_dataset(tmp_path / name)
        np.testing.assert_array_equal(dataset.x, FRAMES)
        assert dataset.y.tolist() == [0, 1, 1, 0]


def test_colormap_is_rejected_for_arrays(tmp_path):
    np.savez(tmp_path / "a.npz", x=np.tile(FRAMES[..., None], 3), y=range(4))
    with pytest.raises(TritflowError, match="--colormap does not apply"):
        load_dataset(tmp_path / "a.npz", colormap="jet")


def test_dataset_accepts_lists():
    dataset = Dataset(x=FRAMES.tolist(), y=[0.0, 1, 1, 0], classes=["a", "b"], groups=list("pqpq"))
    assert dataset.subset(dataset.groups == "q").y.tolist() == [1, 0]
    with pytest.raises(TritflowError, match="y: expected integers"):
        Dataset(x=FRAMES, y=np.array(list("abab")), classes=("a", "b"))


def test_glasgow_jpegs_match_published_frames(shared):
    options = {"colormap": "jet", "crop": "304:496,0:480", "size": "64x64", "groups": r"P(\d+)"}
    rebuilt = load_dataset(shared / "data/glasgow-jpeg", **options)
    published = load_dataset(shared / "data/glasgow.npz")
    indices = [published.source.tolist().index(Path(name).name) for name in rebuilt.source]
    published = published.subset(np.array(indices))
    assert rebuilt.groups.tolist() == published.groups.tolist()
    assert [rebuilt.classes[i] for i in rebuilt.y] == [published.classes[i] for i in published.y]
    for actual, expected in zip(rebuilt.x, published.x, strict=True):
        assert np.corrcoef(actual.ravel(), expected.ravel())[0, 1] >= 0.99


def test_runtime_is_python_3_10_and_imports_only_numpy():
    for module in Path(tritflow.runtime.__file__).parent.glob("*.py"):
        ast.parse(module.read_text(encoding="utf-8"), feature_version=(3, 10))
    script = "import sys, tritflow.runtime.frames; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"scipy", "PIL", "matplotlib", "soundfile", "tqdm", "onnx"} & set(loaded)


@pytest.mark.parametrize("name", ["source", "preprocessing", "notes"])
def test_unrelated_text_array_is_ignored(tmp_path, name):
    x = np.arange(12).reshape(3, 2, 2)
    np.savez(tmp_path / "a.npz", x=x, y=[0, 1, 0], **{name: "log magnitude, our lab"})
    np.testing.assert_array_equal(load_dataset(tmp_path / "a.npz").x, x)


def test_stored_keys_are_fixed(tmp_path):
    """These keys are a file format, so renaming a field must not change them."""
    stored = {
        **{"format_version": 1, "colormap": "ab" * 768, "rgb": False, "crop": [0, 8, None, 4]},
        **{"size": [4, 4], "variable": "S", "decimal": ",", "rate": 512.0, "seconds": 3.0},
        **{"max_doppler": 200.0, "dynamic_range": 45.0, "iq": True, "channels_last": True},
        **{"input_dims": [16], "source_kinds": ["array"], "source_rows": [8, 9]},
        **{"source_columns": [4, 5], "source_bit_depth": 8},
        **{"channel": 1, "streaming": True, "chirp_length": 128, "range_gate": [3, 9]},
        **{"source_bandwidth": 4e8, "source_carrier_frequency": 5.8e9},
    }
    assert json.loads(Preprocessing.from_json(json.dumps(stored)).to_json()) == stored
    columns = {"groups": range(4), "fold": range(4), "split": ["test"] * 4, "source": list("abcd")}
    dataset = Dataset(x=FRAMES, y=[0] * 4, classes=["1"], label_bases=(1,), **columns)
    dataset.save(tmp_path / "a.npz")
    assert set(np.load(tmp_path / "a.npz")) == {
        *("x", "y", "classes", "simulated", "preprocessing", "format_version", "label_bases"),
        *columns,
    }
    [channel] = json.loads(dataset.create_metadata()["tritflow.input_statistics"])["channels"]
    assert set(channel) == {
        *("minimum", "maximum", "max_frame_minimum", "min_frame_mean", "max_frame_mean"),
        *("min_amplitude", "min_set_amplitude", "is_integer"),
    }
