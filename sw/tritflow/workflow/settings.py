"""How the variables of a run change the remembered settings."""

from collections.abc import Mapping
from pathlib import Path
from typing import Literal, NamedTuple

from tritflow_common.errors import TritflowError

# DATA is what build/model.onnx is trained on, and TEST_DATA what it is checked on if that differs.
# MODEL_DATA is what MODEL is checked on, and INPUT_TYPE also belongs to MODEL.
# An empty value selects the default.
type SettingName = Literal[
    "DATA",
    "TEST_DATA",
    "MODEL",
    "MODEL_DATA",
    "ARCH",
    "REQUANT",
    "INPUT_TYPE",
    "CYCLES",
    "BOARD",
    "HOST",
]
type Settings = dict[SettingName, str]
SETTING_NAMES: tuple[SettingName, ...] = SettingName.__value__.__args__

DEFAULT_ARCH = "reference"

_TRAINING_TARGETS = ("all", "train")
_CHECKING_TARGETS = ("all", "hls", "sim")


class Resolution(NamedTuple):
    """The settings of a run, and whether its variables ask for a model trained with them."""

    settings: Settings
    training_requested: bool


def resolve_settings(
    remembered: Settings, variables: Mapping[str, str], target: str, *, has_model: bool
) -> Resolution:
    """Apply `variables` to `remembered`. `has_model` says whether build/model.onnx exists."""
    settings = remembered.copy()
    for name in SETTING_NAMES:
        if name != "DATA" and name in variables:
            settings[name] = variables[name]
    data = variables.get("DATA")
    has_training_options = bool(variables.get("ARCH") or variables.get("REQUANT"))
    is_training_data = data is not None and target in _TRAINING_TARGETS

    if variables.get("MODEL"):
        if has_training_options or target == "train":
            raise TritflowError(
                f"MODEL={variables['MODEL']} replaces training, so it cannot be combined with "
                "ARCH, REQUANT or `make train`"
            )
        if not _is_same_path(settings["MODEL"], remembered["MODEL"]):
            settings["MODEL_DATA"], settings["INPUT_TYPE"] = "", variables.get("INPUT_TYPE", "")
    elif has_training_options or is_training_data or target == "train":
        settings["MODEL"] = settings["MODEL_DATA"] = ""

    if settings["MODEL"]:
        if data is not None:
            _require_checking_target(target, data, settings["MODEL_DATA"])
            settings["MODEL_DATA"] = data
        return Resolution(settings, training_requested=False)

    if input_type := variables.get("INPUT_TYPE"):
        raise TritflowError(
            "INPUT_TYPE: expected none without MODEL, as a trained model quantises its own input, "
            f"got {input_type}"
        )
    settings["INPUT_TYPE"] = ""
    options_changed = _get_training_options(settings) != _get_training_options(remembered)
    if data is None:
        return Resolution(settings, options_changed or has_training_options)
    if is_training_data or not has_model:
        settings["DATA"], settings["TEST_DATA"] = data, ""
        return Resolution(settings, training_requested=True)
    if _is_same_path(data, settings["DATA"]):
        settings["TEST_DATA"] = ""
        return Resolution(settings, options_changed or has_training_options)
    if options_changed:
        raise TritflowError(
            f"a new ARCH or REQUANT trains again, and DATA={data} could be the training set or the "
            f"test set; run `make train` with the training set, then `make {target}`"
        )
    _require_checking_target(target, data, settings["TEST_DATA"])
    settings["TEST_DATA"] = data
    return Resolution(settings, training_requested=False)


def _get_training_options(settings: Settings) -> tuple[str, str]:
    return settings["ARCH"] or DEFAULT_ARCH, settings["REQUANT"]


def _require_checking_target(target: str, data: str, checked_data: str) -> None:
    if target not in _CHECKING_TARGETS and not _is_same_path(data, checked_data):
        raise TritflowError(
            f"`make {target}` does not read DATA={data}; first run `make train` with it to train a "
            "new model, or `make sim` with it to check the current one"
        )


def _is_same_path(first: str, second: str) -> bool:
    return Path(first).resolve() == Path(second).resolve()
