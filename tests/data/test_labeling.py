"""Classes, groups and splits from directory trees, label tables and data set files."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from scipy.io import savemat

from tritflow.data import Dataset, load_dataset
from tritflow.data.duplicates import drop_leaking_duplicates
from tritflow.data.groups import assign_default_groups
from tritflow.training.splits import create_fold_masks, create_holdout_mask
from tritflow_common.errors import TritflowError

ACTIVITIES = ("fall", "walk")


def write_files(root, template, frame_count=1, **values):
    """Write a random array for each combination of `values` in `template`."""
    rng = np.random.default_rng(0)
    for combination in itertools.product(*values.values()):
        path = root / template.format(**dict(zip(values, combination, strict=True)))
        path.parent.mkdir(parents=True, exist_ok=True)
        np.save(path, rng.integers(0, 256, (frame_count, 6, 6), dtype=np.uint8))
    return root


def assert_labels_match_paths(dataset, classes=ACTIVITIES):
    assert dataset.classes == classes
    assert all(classes[y] in name for y, name in zip(dataset.y, dataset.source, strict=True))


def assert_groups_are_not_divided(dataset, keys):
    for mask in [*create_fold_masks(dataset, 3), create_holdout_mask(dataset, 0.3)]:
        assert not set(keys[mask]) & set(keys[~mask])


@pytest.mark.parametrize(
    ("template", "people", "classes"),
    [
        ("{p}/{c}/0.npy", ["person0", "person1", "person2"], ("a1", "b1")),
        ("{c}/{p}/0.npy", ["S1", "S2", "S3"], ("a1", "b1")),
        ("{p}/{c}/0.npy", ["ann", "bob", "cy"], ACTIVITIES),
        ("{c}/{p}/0.npy", ["ann", "bob", "cy"], ACTIVITIES),
        ("data/{p}/day1/{c}/images/0.npy", ["Subject_A", "Subject_B", "Subject_C"], ACTIVITIES),
        ("{c}/subject{p}.npy", ["_4", "_5", "_6"], ("a1", "b1")),
        ("{c}/1P{p}A01.npy", ["04", "05", "06"], ("a1", "b1")),
    ],
)
def test_activities_are_classes_and_people_are_groups(tmp_path, template, people, classes):
    dataset = load_dataset(write_files(tmp_path, template, p=people, c=classes))
    assert_labels_match_paths(dataset, classes)
    assert len(set(dataset.groups)) == 3
    for person in people:
        assert len(set(dataset.groups[[person in name for name in dataset.source]])) == 1


@pytest.mark.parametrize("template", ["{s}/{c}/{i}.npy", "{c}/{s}/{i}.npy", "d/{s}/{c}/{i}.npy"])
@pytest.mark.parametrize("splits", [["train", "test"], ["Training_set", "dev", "Testing"]])
def test_given_split_is_stored_and_used_for_scoring(tmp_path, template, splits):
    root = write_files(tmp_path / "root", template, s=splits, c=ACTIVITIES, i=range(3))
    load_dataset(root).save(tmp_path / "data.npz")
    dataset = load_dataset(tmp_path / "data.npz")
    assert_labels_match_paths(dataset)
    expected = [[f"{split}/" in name for name in dataset.source] for split in splits]
    assert [mask.tolist() for mask in create_fold_masks(dataset)] == expected
    assert (~create_holdout_mask(dataset, 0.2)).tolist() == expected[0]


def test_split_that_divides_a_person_is_rejected_unless_frames_are_independent(tmp_path):
    write_files(tmp_path, "{s}/{p}/{c}/0.npy", s=["train", "test"], p=["P1", "P2"], c=ACTIVITIES)
    with pytest.raises(TritflowError, match="puts group P1 in both"):
        create_holdout_mask(load_dataset(tmp_path), 0.2)
    assert create_holdout_mask(load_dataset(tmp_path, independent_frames=True), 0.2).sum() == 4


def test_fold_directories_are_fixed_folds(tmp_path):
    dataset = load_dataset(write_files(tmp_path, "fold{f}/{c}/0.npy", f=[1, 2], c=ACTIVITIES))
    assert_labels_match_paths(dataset)
    assert dataset.fold.tolist() == [1, 1, 2, 2]


@pytest.mark.parametrize(
    ("template", "outer", "cause"),
    [
        ("{a}/{b}/0.npy", ["ann", "bob"], "--class-level 1 for ann, bob, or --class-level 2 for x"),
        ("{a}/{b}.npy", ["person1", "person2"], "name people, not classes"),
        ("{a}/{b}.npy", ["extra", "test", "train"], "'extra' is beside split directories"),
    ],
)
def test_ambiguous_tree_needs_class_level(tmp_path, template, outer, cause):
    write_files(tmp_path, template, a=outer, b="xy")
    with pytest.raises(TritflowError, match=cause):
        load_dataset(tmp_path)
    assert load_dataset(tmp_path, class_level=1).classes == tuple(outer)
    with pytest.raises(TritflowError, match="--class-level: expected 1 to"):
        load_dataset(tmp_path, class_level=3)


def test_train_may_be_a_class(tmp_path):
    assert load_dataset(write_files(tmp_path, "{c}/0.npy", c=["bus", "train"])).split is None


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("labels.csv", "file,label\n0.npy,walk\n1.npy,fall\n2.npy,walk\n"),
        ("labels.csv", "2.npy,walk\n0.npy,walk\n1.npy,fall"),
        ("Labels.csv", "\ufeffActivity;id\r\nwalk;0\r\nfall;1\r\nwalk;2\r\n\r\n"),
        ("index.tsv", "\tpath\tclass\n0\tC:\\d\\2.npy\twalk\n1\t./1.npy\tfall\n2\t0.npy\twalk\n"),
    ],
)
@pytest.mark.parametrize("template", ["{i}.npy", "images/{i}.npy"])
def test_label_table_gives_classes(tmp_path, template, name, text):
    write_files(tmp_path, template, i=range(3))
    (tmp_path / name).write_text(text, encoding="utf-8")
    dataset = load_dataset(tmp_path)
    assert (dataset.classes, dataset.y.tolist()) == (ACTIVITIES, [1, 0, 1])


def test_label_table_gives_groups_and_splits(tmp_path):
    write_files(tmp_path, "{i}.npy", i=range(2))
    (tmp_path / "labels.csv").write_text("label,id,subject,split\n1,0,07,train\n0,1,8,Test\n")
    dataset = load_dataset(tmp_path)
    assert (dataset.y.tolist(), dataset.groups.tolist()) == ([1, 0], [7, 8])
    assert dataset.split.tolist() == ["train", "test"]


def test_table_without_label_column_keeps_directory_classes(tmp_path):
    write_files(tmp_path, "{c}/{c}.npy", c=ACTIVITIES)
    (tmp_path / "metadata.csv").write_text("file,seconds\nfall.npy,3\nwalk.npy,5\n")
    assert_labels_match_paths(load_dataset(tmp_path))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("file,label\n0.npy,a\n", r"1\.npy has no label"),
        ("file,label\n0.npy,a\n1.npy,b\n7.npy,b", r"one data file named '7\.npy', got 0"),
        ("file,label\n0.npy,a\n1.npy,b\n1.npy,a", "two rows that differ"),
        ("file,label\n0.npy,a\n1.npy,", "has no label"),
        ("file,label\n0.npy,a\n1.npy", "expected 2 cells"),
        ("file,u,v\n0.npy,a,b\n1.npy,b,a", "header 'label'"),
        ("file,activity,category_name\n0.npy,a,b\n1.npy,b,a", "header 'label'"),
        ("walk\nfall\n", "expected a column of data file names"),
    ],
)
def test_inconsistent_label_table_is_rejected(tmp_path, text, cause):
    write_files(tmp_path, "{i}.npy", i=range(2))
    (tmp_path / "labels.csv").write_text(text)
    with pytest.raises(TritflowError, match=cause):
        load_dataset(tmp_path)


def test_directory_name_does_not_replace_a_data_sets_labels(tmp_path):
    (tmp_path / "ann").mkdir()
    np.savez(tmp_path / "ann/data.npz", x=np.ones((2, 6, 6)), y=[0, 1])
    with pytest.raises(TritflowError, match="several classes"):
        load_dataset(tmp_path)


def test_frames_of_one_file_are_one_group(tmp_path):
    root = write_files(tmp_path / "root", "{c}/{i}.npy", frame_count=5, c="ab", i=range(4))
    dataset = load_dataset(root)
    assert_groups_are_not_divided(dataset, dataset.source)
    in_memory = assign_default_groups(replace(dataset, groups=None))
    assert_groups_are_not_divided(in_memory, dataset.source)
    arrays = {"x": dataset.x.copy(), "y": dataset.y, "source": dataset.source}
    np.savez(tmp_path / "a.npz", **arrays)
    assert_groups_are_not_divided(load_dataset(tmp_path / "a.npz"), dataset.source)
    # Format version 1 stored groups that joined only equal frames.
    arrays["x"][1] = arrays["x"][0]
    np.savez(tmp_path / "a.npz", **arrays, groups=[0, 0, *range(2, 40)])
    assert_groups_are_not_divided(load_dataset(tmp_path / "a.npz"), dataset.source)
    load_dataset(root, independent_frames=True).save(tmp_path / "a.npz")
    assert len(set(load_dataset(tmp_path / "a.npz").groups)) == 40


def test_copies_in_another_group_are_dropped_but_empty_frames_stay():
    x = np.random.default_rng(0).integers(0, 256, (3, 4, 4))[[0, 0, 1, 2, 0, 2]]
    x[[3, 5]] = 0
    dataset = Dataset(x=x, y=[0] * 6, classes=["a"], groups=[0, 0, 0, 0, 1, 1])
    np.testing.assert_array_equal(drop_leaking_duplicates(dataset).x, x[[0, 1, 2, 3, 5]])


@pytest.mark.parametrize(
    ("y", "label_base", "expected"),
    [([1, 3], None, [0, 2]), ([0, 2], None, [0, 2]), ([1, 2], 1, [0, 1]), ([1, 2], 0, [1, 2])],
)
def test_matlab_labels_index_class_names(tmp_path, y, label_base, expected):
    savemat(tmp_path / "a.mat", {"x": np.ones((2, 6, 7)), "y": y, "classes": list("abc")})
    assert load_dataset(tmp_path / "a.mat", label_base=label_base).y.tolist() == expected
    if label_base is not None:
        with pytest.raises(TritflowError, match="from 0 or from 1; pass --label-base"):
            load_dataset(tmp_path / "a.mat")


@pytest.mark.parametrize(
    "text",
    [
        "sep=;\nfile;label;person\n0.npy;walk;1\n1.npy;fall;2\n2.npy;walk;1",
        "A, B\nUser\tAnn\nfile\tlabel\tsubj\n0.npy\twalk\t1\n1.npy\tfall\t2\n2.npy\twalk\t1",
        "file,label,patient\n0.npy,walk,1.0\n1.npy,fall,2.0\n2.npy,Walk,1",
        "file,class_id,class_name,person\n0.npy,0,walk,Ann\n1.npy,1,fall,Bob\n2.npy,0,walk,ann",
        "file,label,session,subject_id\n0.npy,walk,1,7\n1.npy,fall,1,8\n2.npy,walk,2,7",
    ],
)
def test_label_table_variants_give_the_same_classes_and_groups(tmp_path, text):
    write_files(tmp_path, "{i}.npy", i=range(3))
    (tmp_path / "labels.csv").write_text(text)
    dataset = load_dataset(tmp_path)
    assert (dataset.classes, dataset.y.tolist()) == (ACTIVITIES, [1, 0, 1])
    assert dataset.groups[0] == dataset.groups[2] != dataset.groups[1]


@pytest.mark.parametrize(
    ("labels", "expected"),
    [(("1.0", "2.0"), ("1", "2")), (("0.5", "1.0"), ("0.5", "1.0")), ("Aa", ("A", "a"))],
)
def test_label_table_keeps_distinct_labels(tmp_path, labels, expected):
    write_files(tmp_path, "{i}.npy", i=range(2))
    (tmp_path / "labels.csv").write_text("file,label\n0.npy,{}\n1.npy,{}".format(*labels))
    assert load_dataset(tmp_path).classes == expected


def test_missing_file_in_first_row_is_not_a_header(tmp_path):
    write_files(tmp_path, "{i}.npy", i=range(2))
    (tmp_path / "labels.csv").write_text("7.npy,a\n0.npy,a\n1.npy,b")
    with pytest.raises(TritflowError, match=r"one data file named '7\.npy', got 0"):
        load_dataset(tmp_path)


def test_class_directories_match_across_splits_in_any_case(tmp_path):
    write_files(tmp_path, "train/{c}/{i}.npy", c=ACTIVITIES, i=range(2))
    write_files(tmp_path, "test/{c}/0.npy", c=["Fall", "Walk"])
    assert load_dataset(tmp_path).classes == ACTIVITIES


@pytest.mark.parametrize(
    ("people", "other_file"), [(["ann", "bob"], "fall/ann/0.npy"), (["S1", "S2"], "sit/0.npy")]
)
def test_incomplete_tree_keeps_people_as_groups(tmp_path, people, other_file):
    write_files(tmp_path, "{c}/{p}/{i}.npy", c=["sit", "walk"], p=people, i=range(2))
    dataset = load_dataset(write_files(tmp_path, other_file))
    for person in people:
        assert set(dataset.groups[[person in name for name in dataset.source]]) == {person}
