"""The class, group and split of each file in a directory tree."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from tritflow.data.intervals import Timeline, find_directory_timelines, means_no_activity
from tritflow.runtime.dataset import normalize_name, parse_split_name
from tritflow.runtime.directories import DirectoryListing, log_skipped_files
from tritflow.runtime.interval_files import Interval
from tritflow.runtime.label_tables import PERSON_WORDS, Row, read_label_table
from tritflow.runtime.preprocessing import Preprocessing
from tritflow.runtime.sigmf_files import is_sigmf_file
from tritflow_common.errors import TritflowError, add_error_context

UNLABELLED = "unlabelled"

_PERSON_NAME = re.compile(rf"({PERSON_WORDS})([ _-]?\d+|[ _-]\w+|(?-i:[A-Z]))", re.IGNORECASE)
_GROUP_NAME = re.compile(
    rf"{_PERSON_NAME.pattern}|(p|s|u|id|sub|session|day|trial|run|rec|recording|room)[ _-]?\d+"
    r"|\d{4}-?\d\d-?\d\d",
    re.IGNORECASE,
)
_ACTIVITY_NAME = re.compile(
    r"(?<![a-z])(walk|run|jog|sit|stand|fall|jump|wave|box|squat|drink|pick|bend|crawl|clap|push"
    r"|pull|swipe|kick|idle|empty|class|activity|gesture)(\w?ing|s|down|up)?(?![a-z])",
    re.IGNORECASE,
)
_FOLD_NAME = re.compile(r"fold[ _-]?(\d+)", re.IGNORECASE)


@dataclass(frozen=True)
class LabeledFile:
    """`name` is the file's path relative to the data directory.

    A recording that is labelled by time has `intervals`, which may be none, instead of `label`.
    """

    path: Path
    name: str
    label: str = UNLABELLED
    group: str | None = None
    split: str | None = None
    fold: int | None = None
    intervals: tuple[Interval, ...] | None = None


def label_files(
    root: Path, settings: Preprocessing, known_classes: Collection[str] = ()
) -> list[LabeledFile]:
    """Label the data files below `root` by time, from label tables, or else from directory names.

    `settings.class_level` is the depth of the class directories, from 1. Without it, the level is
    inferred from `known_classes`, which are a model's, and from the names.
    """
    listing, class_level = DirectoryListing(root), settings.class_level
    rows = _read_label_tables(listing)
    if class_level is None and (timelines := find_directory_timelines(listing, settings)):
        with add_error_context(root):
            return _unify_letter_case(_label_by_time(listing, timelines, rows))
    has_label_column = class_level is None and any("label" in row for row in rows.values())
    paths = (
        _select_listed_files(listing, rows) if has_label_column else _select_class_files(listing)
    )
    names = [listing.get_relative_name(path) for path in paths]
    tree = _DirectoryTree([name.split("/")[:-1] for name in names])
    with add_error_context(root):
        if class_level is not None:
            tree.set_class_level(class_level)
        splits, folds = tree.take_splits(), tree.take_folds()
        if has_label_column:
            labels: Sequence[str] = [rows[path]["label"] for path in paths]
        else:
            if class_level is None:
                tree.infer_class_level(known_classes)
            labels = tree.get_labels()
        groups = tree.get_groups(labels, names)
        files = map(LabeledFile, paths, names, labels, groups, splits, folds, strict=True)
        return _unify_letter_case([_apply_row(file, rows.get(file.path, {})) for file in files])


def label_file(path: Path, timeline: Timeline | None) -> LabeledFile:
    file = LabeledFile(path, normalize_name(path.name))
    return _unify_letter_case([_apply_timeline(file, timeline)])[0]


def _label_by_time(
    listing: DirectoryListing, timelines: dict[Path, Timeline], rows: dict[Path, Row]
) -> list[LabeledFile]:
    """A recording without a timeline takes its class from a label table or its own directory."""
    paths = listing.data_files
    names = [listing.get_relative_name(path) for path in paths]
    directories = [name.split("/")[:-1] for name in names]
    timed = {tuple(d) for path, d in zip(paths, directories, strict=True) if path in timelines}
    labels = []
    for path, name, parts in zip(paths, names, directories, strict=True):
        label = rows.get(path, {}).get("label")
        if parts and tuple(parts) not in timed and not _names_partition(parts[-1]):
            label = label or parts[-1]
        if path not in timelines and not label and not is_sigmf_file(path):
            raise TritflowError(
                f"{name} has no labels, but other recordings are labelled by time; "
                "give it a label file, which is empty if nothing happens"
            )
        if path not in timelines and (not label or means_no_activity(label)):
            timelines[path] = Timeline()
        labels.append(label if label and path not in timelines else UNLABELLED)
    tree = _DirectoryTree(directories)
    splits, folds = tree.take_splits(), tree.take_folds()
    groups = tree.get_groups(labels, names)
    return [
        _apply_timeline(_apply_row(file, rows.get(file.path, {})), timelines.get(file.path))
        for file in map(LabeledFile, paths, names, labels, groups, splits, folds, strict=True)
    ]


def _names_partition(name: str) -> bool:
    return bool(_GROUP_NAME.fullmatch(name) or _FOLD_NAME.fullmatch(name) or parse_split_name(name))


def _apply_timeline(file: LabeledFile, timeline: Timeline | None) -> LabeledFile:
    if timeline is None:
        return file
    intervals = tuple(sorted(timeline.intervals))
    return replace(file, group=timeline.group or file.group, intervals=intervals)


def _unify_letter_case(files: list[LabeledFile]) -> list[LabeledFile]:
    """Use the most frequent letter case of each name. Single letters stay distinct."""

    def map_spellings(names: list[str]) -> dict[str, str]:
        spellings: dict[str, str] = {}
        return {
            name: spellings.setdefault(name.casefold() if len(name) > 1 else name, name)
            for name, _ in Counter(names).most_common()
        }

    intervals = [interval for file in files for interval in file.intervals or ()]
    labels = map_spellings([file.label for file in files] + [item.label for item in intervals])
    groups = map_spellings([file.group for file in files if file.group])
    return [
        replace(
            file,
            label=labels[file.label],
            group=file.group and groups[file.group],
            intervals=file.intervals
            and tuple(item._replace(label=labels[item.label]) for item in file.intervals),
        )
        for file in files
    ]


def _read_label_tables(listing: DirectoryListing) -> dict[Path, Row]:
    rows: dict[Path, Row] = {}
    for table in listing.label_tables:
        directory = listing.get_relative_name(table.parent)
        prefix = f"{directory}/" if directory else ""
        names = {listing.get_relative_name(path): path for path in listing.data_files}
        files = {name[len(prefix) :]: p for name, p in names.items() if name.startswith(prefix)}
        # train.csv beside test.csv gives a split.
        split = parse_split_name(re.sub(r"(?i)[_-](labels?|annotations?)$", "", table.stem))
        with add_error_context(table):
            table_rows = read_label_table(table, files)
            if not table_rows and not any("/" in name for name in names):
                raise TritflowError("expected a column of data file names, got none")
            for path, row in table_rows.items():
                row = {"split": split, **row} if split else row
                if rows.setdefault(path, row) != row:
                    raise TritflowError(f"another table has a different row for {path.name}")
        if not table_rows:
            log_skipped_files([table], "that list no data file")
    return rows


def _select_listed_files(listing: DirectoryListing, rows: dict[Path, Row]) -> list[Path]:
    """Every file needs a label, except in a test directory, whose labels are often withheld."""
    unlisted = [path for path in listing.data_files if "label" not in rows.get(path, {})]
    for path in unlisted:
        if "test" not in map(parse_split_name, listing.get_relative_name(path).split("/")[:-1]):
            raise TritflowError(f"{path} has no label in {listing.label_tables[0].name}")
    log_skipped_files(unlisted, "with no label")
    return [path for path in listing.data_files if "label" in rows.get(path, {})]


def _select_class_files(listing: DirectoryListing) -> list[Path]:
    listing.check_subdirectories()
    nested: list[Path] = []
    top_level: list[Path] = []
    for path in listing.data_files:
        (nested if "/" in listing.get_relative_name(path) else top_level).append(path)
    if nested:
        log_skipped_files(top_level, "in no class directory")
    return nested or listing.data_files


def _apply_row(file: LabeledFile, row: Row) -> LabeledFile:
    split, fold = file.split, file.fold
    if "split" in row and not (split := parse_split_name(row["split"])):
        raise TritflowError(
            f"split of {file.name}: expected train, validation or test, got '{row['split']}'"
        )
    if "fold" in row:
        if not row["fold"].isdecimal():
            raise TritflowError(f"fold of {file.name}: expected an integer, got '{row['fold']}'")
        fold = int(row["fold"])
    return LabeledFile(file.path, file.name, file.label, row.get("group", file.group), split, fold)


class _DirectoryTree:
    """Assigns a role to each level of the directories that contain the files."""

    def __init__(self, directories: list[list[str]]) -> None:
        self._directories = directories
        # The levels that every file has, and that have no role yet.
        self._levels = dict(enumerate(zip(*directories, strict=False)))
        self._used_levels: set[int] = set()
        self._labels: Sequence[str] | None = None

    def set_class_level(self, class_level: int) -> None:
        if class_level not in range(1, len(self._levels) + 1):
            raise TritflowError(
                f"--class-level: expected 1 to {len(self._levels)}, the directory depth of the "
                f"files, got {class_level}"
            )
        self._labels = self._take_level(class_level - 1)

    def take_splits(self) -> Sequence[str | None]:
        for level, names in self._levels.items():
            splits = {name: parse_split_name(name) for name in set(names)}
            if all(splits.values()):
                return [splits[name] for name in self._take_level(level)]
            # "train" alone may be a class, beside "bus" and "car".
            if len(set(splits.values()) - {None}) > 1:
                other = min(name for name, split in splits.items() if not split)
                raise TritflowError(
                    f"'{other}' is beside split directories, but is not train, validation or test; "
                    f"rename or move it, or pass --class-level {level + 1} if these are classes"
                )
        return [None] * len(self._directories)

    def take_folds(self) -> Sequence[int | None]:
        for level, names in self._levels.items():
            if all(map(_FOLD_NAME.fullmatch, set(names))):
                return [int(_FOLD_NAME.sub(r"\1", name)) for name in self._take_level(level)]
        return [None] * len(self._directories)

    def infer_class_level(self, known_classes: Collection[str]) -> None:
        names_by_level = {level: set(names) for level, names in self._levels.items()}
        known = [level for level, names in names_by_level.items() if names <= set(known_classes)]
        if len(known) == 1:
            self._labels = self._take_level(known[0])
        elif names_by_level:
            self._labels = self._take_level(self._choose_class_level(names_by_level))
        elif any(len(parts) > len(self._used_levels) for parts in self._directories):
            parts = min(self._directories, key=len)
            raise TritflowError(f"{'/'.join(parts)} contains files that are in no class directory")

    def get_labels(self) -> Sequence[str]:
        return self._labels or [UNLABELLED] * len(self._directories)

    def get_groups(self, labels: Sequence[str], file_names: list[str]) -> Sequence[str | None]:
        """Return the people or sessions, or else the subdirectories that partition the classes."""
        for pattern in _PERSON_NAME, _GROUP_NAME:
            for names in self._levels.values():
                if len(set(names)) > 1 and all(map(pattern.fullmatch, set(names))):
                    return names
        for names in self._levels.values():
            pairs = set(zip(labels, names, strict=True))
            group_counts = Counter(label for label, _ in pairs)
            class_counts = Counter(name for _, name in pairs)
            shared_name_count = sum(count > 1 for count in class_counts.values())
            if min(group_counts.values()) > 1 or (
                max(group_counts.values()) > 1 and shared_name_count > 1
            ):
                return names
        # A file outside the people's directories is its own group, and does not ungroup the rest.
        people = [self._find_person(parts) for parts in self._directories]
        if len(set(people) - {None}) > 1:
            return [person or name for person, name in zip(people, file_names, strict=True)]
        return [None] * len(self._directories)

    def _find_person(self, parts: list[str]) -> str | None:
        unused = (name for level, name in enumerate(parts) if level not in self._used_levels)
        return next(filter(_GROUP_NAME.fullmatch, unused), None)

    def _take_level(self, level: int) -> Sequence[str]:
        self._used_levels.add(level)
        return self._levels.pop(level)

    def _choose_class_level(self, names_by_level: dict[int, set[str]]) -> int:
        def match_all(pattern: re.Pattern[str], level: int) -> bool:
            return all(map(pattern.fullmatch, names_by_level[level]))

        def describe(level: int) -> str:
            return f"--class-level {level + 1} for {', '.join(sorted(names_by_level[level])[:3])}"

        levels = [level for level in names_by_level if not match_all(_GROUP_NAME, level)]
        levels = levels or [level for level in names_by_level if not match_all(_PERSON_NAME, level)]
        if not levels:
            raise TritflowError(
                "the directories name people, not classes; add a subdirectory for each class or a "
                f"labels.csv, or pass {describe(min(names_by_level))}"
            )
        activities = [k for k in levels if any(map(_ACTIVITY_NAME.search, names_by_level[k]))]
        if activities:
            levels = activities
        # A level with one name is a wrapper, such as "images", unless no other level remains.
        outer, *inner = [level for level in levels if len(names_by_level[level]) > 1] or levels
        for level in inner:
            pairs = set(zip(self._levels[outer], self._levels[level], strict=True))
            if len(pairs) > len(names_by_level[level]):  # Its names recur below several parents.
                raise TritflowError(
                    "two directory levels could be the classes; "
                    f"pass {describe(outer)}, or {describe(level)}"
                )
        return outer
