"""The arguments that several commands share."""

import argparse
from typing import Any

_READER_OPTIONS: dict[str, dict[str, Any]] = {
    "colormap": {
        "metavar": "NAME|FILE",
        "help": "undo this colour map in images: a Matplotlib name, or a CSV file of RGB rows",
    },
    "rgb": {"action": "store_true", "default": None, "help": "keep images as three channels"},
    "crop": {
        "metavar": "TOP:BOTTOM,LEFT:RIGHT",
        "help": "keep these rows and columns, counted from 0 with the end excluded",
    },
    "size": {"metavar": "ROWSxCOLUMNS", "help": "resize each frame, after any crop"},
    "groups": {
        "metavar": "PATTERN",
        "help": r"a regular expression that finds the person in a file's name, such as 'P(\d+)'",
    },
    "independent_frames": {
        "action": "store_true",
        "default": None,
        "help": "let folds divide the frames of one file, directory or person",
    },
    "class_level": {
        "type": int,
        "metavar": "N",
        "help": "depth of the class directories, from 1 (default: inferred)",
    },
    "label_base": {"type": int, "choices": [0, 1], "help": "the numeric label of the first class"},
    "check_input": {
        "action": "store_false",
        "default": None,
        "help": "run input even if its size, kind or units differ from the training data's",
    },
    "variable": {"metavar": "NAME", "help": "the array to read where a .mat or .npz has several"},
    "channels_last": {
        "action": "store_true",
        "default": None,
        "help": "an array whose shape is ambiguous is N x H x W x C",
    },
    "decimal": {"choices": [".", ","], "metavar": "MARK", "help": "a CSV file's decimal mark"},
    "rate": {"type": float, "metavar": "HZ", "help": "sample rate, where a file does not state it"},
    "samples_per_chirp": {
        "type": int,
        "metavar": "N",
        "help": "read an array, a table, a WAV or a SigMF file as FMCW chirps of this length",
    },
    "chirp_rate": {"type": float, "metavar": "HZ", "help": "chirps per second in such a file"},
    "channel": {"type": int, "metavar": "N", "help": "a raw recording's receiver (default: 0)"},
    "radar_config": {
        "metavar": "FILE",
        "help": "the configuration of a TI or Infineon recording (default: the one beside it)",
    },
    "lvds_lanes": {"type": int, "choices": [2, 4], "help": "the layout of a DCA1000 capture"},
    "labels": {
        "metavar": "FILE",
        "help": "labelled time intervals (default: the file beside each recording)",
    },
    "step": {
        "type": float,
        "metavar": "SECONDS",
        "help": "how far the window slides over a recording",
    },
    "seconds": {"type": float, "help": "length of a recording's frames (default: 3)"},
    "max_doppler": {
        "type": float,
        "metavar": "HZ",
        "help": "highest frequency in a recording's frames (default: fitted to the signal)",
    },
    "dynamic_range": {
        "type": float,
        "metavar": "DB",
        "help": "how far below its peak a recording's frame reaches (default: 45)",
    },
    "range_gate": {
        "metavar": "FIRST:LAST",
        "help": "the range bins of an FMCW recording to sum (default: those with motion)",
    },
    "activity_margin": {
        "type": float,
        "metavar": "DB",
        "help": "how far above its noise floor a recording shows activity (default: the model's)",
    },
}


def add_build_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("build", metavar="BUILD", help="a directory written by `tritflow compile`")


def add_target_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("target", metavar="MODEL|BUILD", help="a build runs on its simulated RTL")
    _add_input_type_option(parser)


def add_model_arguments(parser: argparse.ArgumentParser) -> None:
    from tritflow_hw.target.board import DEFAULT_BOARD, list_board_names

    parser.add_argument("model", metavar="MODEL.onnx")
    _add_input_type_option(parser)
    parser.add_argument(
        "--board",
        default=DEFAULT_BOARD,
        metavar="NAME|FILE.toml",
        help=f"{', '.join(list_board_names())} (default: %(default)s)",
    )


def add_design_options(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    parser.add_argument("--clock", type=float, metavar="MHZ", help="default: the board's")
    parser.add_argument("--max-dsp", type=int, metavar="N", help="default: all of the board's")
    parser.add_argument(
        "--architecture",
        choices=("auto", "dataflow", "sequential"),
        default="auto",
        help="hardware for each layer, or one shared engine (default: the smaller)",
    )


def add_test_data_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "data", metavar="DATA", nargs="?", help="frames to run (default: random and extreme ones)"
    )
    add_reader_options(parser, groups=False)


def add_reader_options(parser: argparse.ArgumentParser, *, groups: bool = True) -> None:
    """Commands that make a data set take `groups`; the others read input for a model."""
    section = parser.add_argument_group("reading data")
    excluded = ("check_input", "activity_margin") if groups else ("groups", "independent_frames")
    for name, settings in _READER_OPTIONS.items():
        if name not in excluded:
            flag = "no-input-check" if name == "check_input" else name.replace("_", "-")
            section.add_argument(f"--{flag}", dest=name, **settings)


def get_reader_options(args: argparse.Namespace) -> dict[str, Any]:
    """Return the options that the user gave, as keyword arguments for `load_dataset`."""
    return {
        name: value for name in _READER_OPTIONS if (value := getattr(args, name, None)) is not None
    }


def _add_input_type_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--input-type",
        metavar="TYPE",
        help="for a model that does not quantise its input: a QONNX datatype, such as UINT8",
    )
