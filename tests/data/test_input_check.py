"""A model's input is checked against the record of its training data."""

from dataclasses import replace

import numpy as np
import pytest
from matplotlib import colormaps
from PIL import Image
from scipy.io import savemat

from tritflow.api.compile import compile_model
from tritflow.api.hls import write_hls
from tritflow.api.inputs import create_value_check
from tritflow.api.predict import evaluate, predict
from tritflow.api.sim import simulate
from tritflow.cli import main
from tritflow.data import Dataset, Preprocessing, load_dataset
from tritflow.modelfile import load_model, save_model
from tritflow.pretrained import GLASGOW
from tritflow.runtime.value_check import STATISTICS_KEY
from tritflow.training.inputs import choose_quantiser
from tritflow_common.errors import TritflowError
from tritflow_hw.frames import trial_frames
from tritflow_ir.graph import chain_layers
from tritflow_ir.network import Network
from tritflow_ir.ops import Dense
from tritflow_ir.quantiser import InputQuantiser, to_constant
from tritflow_ir.types import Shape

SIDE = 24
CLASSES = ("top", "middle", "bottom")
LABELS = np.arange(12) % 3


def create_frames(seed):
    """Return byte frames with a smooth band in the third that `LABELS` gives."""
    rng = np.random.default_rng(seed)
    centers = 8 * LABELS[:, None, None] + rng.uniform(3, 4, (12, 1, SIDE))
    bands = np.exp(-((np.arange(SIDE)[:, None] - centers) ** 2) / 6)
    return (bands * rng.uniform(215, 250, (12, 1, 1))).astype(np.uint8)


FRAMES, OTHER_FRAMES = create_frames(0), create_frames(1)


def create_network(**fields):
    """Return a network whose logits are the sums of each third of a frame's rows."""
    weights = np.eye(3, dtype=int).repeat(8 * SIDE, axis=1).reshape(3, SIDE, SIDE, 1)
    layer = Dense(name="thirds", weights=weights, bias=np.zeros(3, int))
    return Network(
        input_shape=Shape(SIDE, SIDE, 1),
        nodes=chain_layers([layer]),
        **{"classes": CLASSES, **fields},
    )


def create_dataset(frames):
    return Dataset(x=frames, y=LABELS, classes=CLASSES)


def fit_network(frames):
    metadata = create_dataset(frames).create_metadata()
    return create_network(metadata=metadata, quantiser=choose_quantiser(frames[..., None]))


def remove_statistics(network):
    return replace(
        network, metadata={k: v for k, v in network.metadata.items() if k != STATISTICS_KEY}
    )


UNITS = {
    "bytes": lambda x: x,
    "16-bit": lambda x: x.astype(np.uint16) * 257,
    "decibels": lambda x: x / 5.7,
    "negative decibels": lambda x: x / 4.1 - 110,
    "unit interval": lambda x: x / 255,
    "standardized": lambda x: (x - x.mean()) / x.std(),
}


@pytest.mark.parametrize("training_units", UNITS)
def test_only_the_training_units_are_accepted(training_units):
    network = fit_network(UNITS[training_units](FRAMES))
    for units, convert in UNITS.items():
        dataset = create_dataset(convert(OTHER_FRAMES))
        if units == training_units:
            assert evaluate(network, dataset).accuracy == 100
            assert evaluate(remove_statistics(network), dataset).accuracy == 100
        else:
            with pytest.raises(TritflowError, match=r"expected \w+ from .* got values from"):
                evaluate(network, dataset)


@pytest.mark.parametrize(
    "frames",
    [
        *(255 - FRAMES, FRAMES // 6, FRAMES * 3.0, FRAMES // 2 + 100, FRAMES - 128.0),
        *(FRAMES.view(np.int8), (FRAMES > 64).astype(np.uint8), FRAMES // 64),
    ],
)
def test_other_gains_and_offsets_are_rejected(frames):
    with pytest.raises(TritflowError, match="like the training data"):
        evaluate(fit_network(FRAMES), create_dataset(frames))


@pytest.mark.parametrize("units", sorted(UNITS.keys() - {"bytes"}))
def test_model_without_statistics_is_checked_against_its_quantiser(units):
    for network in remove_statistics(fit_network(FRAMES)), create_network():
        with pytest.raises(TritflowError, match="expected values from 0 to 255"):
            evaluate(network, create_dataset(UNITS[units](FRAMES)))


@pytest.mark.parametrize("units", UNITS)
def test_empty_random_and_extreme_frames_are_accepted(units):
    network = fit_network(UNITS[units](FRAMES))
    quantiser, rng = network.quantiser, np.random.default_rng(0)
    codes = trial_frames(network, 24).astype(float)
    codes = [*codes, rng.uniform(0, 255, codes[0].shape), rng.uniform(-60, 320, codes[0].shape)]
    frames = ((np.array(codes) - quantiser.zero_point) * quantiser.scale).astype(np.float32)
    for model in network, remove_statistics(network), replace(network, metadata={}):
        for batch in frames, *frames[:, None], frames * 0:
            create_value_check(model).check_frames(batch)


@pytest.mark.parametrize(
    ("quantiser", "frames"),
    [
        (InputQuantiser(low=-1, high=1), FRAMES),
        (InputQuantiser(scale=1 / 128, low=-128, high=127), UNITS["standardized"](FRAMES) * 2),
        (InputQuantiser(scale=1 / 256), np.random.default_rng(0).normal(0, 4, FRAMES.shape)),
        (InputQuantiser(scale=1 / 256), np.random.default_rng(0).normal(0, 200, FRAMES.shape)),
    ],
)
def test_imported_quantiser_may_clip(quantiser, frames):
    assert evaluate(create_network(quantiser=quantiser), create_dataset(frames)).frames == 12


@pytest.mark.parametrize("high", [255, 65535])
@pytest.mark.parametrize("shape", [(1,), (SIDE, 1), (SIDE, 1, 1), (SIDE, SIDE, 1)])
def test_quantiser_may_vary_along_any_axis(shape, high):
    gains, offsets = np.random.default_rng(0).uniform(1, 2, (2, *shape))
    scale = gains * 255 / high
    quantiser = InputQuantiser(to_constant(scale), to_constant(offsets / scale), high=high)
    network = create_network(quantiser=quantiser)
    frames = FRAMES[..., None] * gains - offsets
    assert evaluate(network, create_dataset(frames)).accuracy == 100
    with pytest.raises(TritflowError, match="the model's input range"):
        evaluate(network, create_dataset(frames * 1000))


def test_each_channel_has_its_own_units():
    frames = np.stack([FRAMES, FRAMES / 255], axis=-1)
    layer = Dense(name="sum", weights=np.ones((3, SIDE, SIDE, 2), int), bias=np.zeros(3, int))
    network = replace(
        fit_network(frames[..., 0]), input_shape=Shape(SIDE, SIDE, 2), nodes=chain_layers([layer])
    )
    network = replace(network, metadata=create_dataset(frames).create_metadata())
    assert evaluate(network, create_dataset(frames)).frames == 12
    with pytest.raises(TritflowError, match=r"channel 1: expected values from 0 to 0\.9"):
        evaluate(network, create_dataset(frames[..., [0, 0]]))


def test_every_command_checks_unless_disabled(tmp_path, capsys):
    model, data = tmp_path / "model.onnx", tmp_path / "data.npz"
    save_model(fit_network(FRAMES), model)
    create_dataset(FRAMES / 5.7).save(data)
    for command in "predict", "evaluate":
        assert main([command, str(model), str(data)]) == 1
        output = capsys.readouterr()
        assert not output.out
        assert "data.npz: expected integers from 0 to 2" in output.err
        assert main([command, str(model), str(data), "--no-input-check"]) == 0
        assert "top" in capsys.readouterr().out
    with pytest.raises(TritflowError, match="like the training data"):
        write_hls(model, tmp_path / "hls", data)
    with pytest.raises(TritflowError, match="like the training data"):
        simulate(compile_model(model, tmp_path / "build"), data)


@pytest.mark.parametrize("text", ["{", '{"channels": []}', '{"channels": [{"minimum": "a"}]}'])
def test_corrupt_statistics_are_reported(text):
    with pytest.raises(TritflowError, match="corrupt"):
        evaluate(create_network(metadata={STATISTICS_KEY: text}), create_dataset(FRAMES))


def test_pretrained_model_accepts_every_measured_frame(shared):
    check = create_value_check(load_model(GLASGOW))
    for name in "glasgow", "radhar":
        frames = np.load(shared / f"data/{name}.npz")["x"][..., None]
        for batch in frames, *frames[:, None]:
            check.check_frames(batch)
        with pytest.raises(TritflowError, match="like the training data"):
            check.check_frames(frames // 3)


def write_images(root, zoom=1, mode="RGB"):
    """Write `FRAMES` in jet, twice their size, with a margin above and one of two on the right."""
    for index, frame in enumerate(FRAMES):
        levels = np.pad(frame.repeat(2, 0).repeat(2, 1), [(60, 0), (0, index % 2 * 10)])
        pixels = colormaps["jet"](levels.repeat(zoom, 0).repeat(zoom, 1), bytes=True)
        directory = root / CLASSES[LABELS[index]]
        directory.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).convert(mode).save(directory / f"{index}.png")
    return root


IMAGE_OPTIONS = {"colormap": "jet", "crop": "60:108,0:48", "size": SIDE}


@pytest.fixture(scope="module")
def image_network(tmp_path_factory):
    dataset = load_dataset(write_images(tmp_path_factory.mktemp("images")), **IMAGE_OPTIONS)
    return create_network(metadata=dataset.create_metadata())


def test_stored_crop_is_not_applied_to_another_size(image_network, tmp_path):
    doubled = write_images(tmp_path, zoom=2)
    for data in doubled, load_dataset(doubled, **IMAGE_OPTIONS):
        with pytest.raises(TritflowError, match=r"108 x 48 to 58, .* got 216 x (96|116)"):
            evaluate(image_network, data)
    assert evaluate(image_network, doubled, crop="120:216,0:96").accuracy == 100
    dataset = load_dataset(doubled, **IMAGE_OPTIONS | {"crop": "120:216,0:96"})
    assert evaluate(image_network, dataset).accuracy == 100


def test_model_without_source_record_rejects_blank_crop(tmp_path):
    settings = Preprocessing().apply_options(**IMAGE_OPTIONS)
    network = create_network(metadata={"tritflow.preprocessing": settings.to_json()})
    assert evaluate(network, write_images(tmp_path / "original")).accuracy == 100
    with pytest.raises(TritflowError, match="keeps only background of this 216 x 116 image"):
        evaluate(network, write_images(tmp_path / "doubled", zoom=2))


def test_data_set_with_another_crop_is_rejected(image_network, tmp_path):
    dataset = load_dataset(write_images(tmp_path), colormap="jet", size=SIDE)
    with pytest.raises(TritflowError, match="made with --crop 60:108,0:48, got no --crop"):
        evaluate(image_network, dataset)


def test_grayscale_image_is_rejected_unless_it_is_a_prepared_frame(image_network, tmp_path):
    with pytest.raises(TritflowError, match="got a grayscale one"):
        evaluate(image_network, write_images(tmp_path / "gray", mode="L"))
    Image.fromarray(FRAMES[1]).save(tmp_path / "frame.png")
    np.save(tmp_path / "frame.npy", FRAMES[1])
    image, array = predict(image_network, [tmp_path / "frame.png", tmp_path / "frame.npy"])
    assert (image.label, image.logits) == ("middle", array.logits)


def test_model_rejects_another_bit_depth(tmp_path):
    Image.fromarray(FRAMES[0]).save(tmp_path / "8.png")
    Image.fromarray(FRAMES[0].astype(np.uint16) * 257).save(tmp_path / "16.png")
    network = create_network(metadata=load_dataset(tmp_path / "16.png").create_metadata())
    with pytest.raises(TritflowError, match=r"expected 16 bits per pixel .* got 8"):
        list(predict(network, tmp_path / "8.png"))


@pytest.mark.parametrize(
    ("name", "frame", "options", "cause"),
    [
        ("b.png", FRAMES[1].astype(np.uint16) * 257, {}, "one bit depth"),
        ("b.png", colormaps["jet"](FRAMES[1], bytes=True), {"colormap": "jet"}, "is grayscale"),
        ("b.npy", FRAMES[1] / 255, {}, "same units"),
    ],
)
def test_files_on_different_scales_are_rejected(tmp_path, name, frame, options, cause):
    Image.fromarray(FRAMES[0]).save(tmp_path / "a.png")
    if name.endswith(".npy"):
        np.save(tmp_path / name, frame)
    else:
        Image.fromarray(frame).save(tmp_path / name)
    with pytest.raises(TritflowError, match=cause):
        load_dataset(tmp_path, **options)


@pytest.mark.parametrize("name", ["a.npy", "a.npz"])
@pytest.mark.parametrize(
    "option",
    [{"colormap": "jet"}, {"rgb": True}, {"decimal": ","}, {"seconds": 2}, {"class_level": 1}],
)
def test_option_that_does_not_apply_is_rejected(tmp_path, name, option):
    np.save(tmp_path / "a.npy", FRAMES)
    np.savez(tmp_path / "a.npz", x=FRAMES, y=LABELS)
    cause = f"--{next(iter(option)).replace('_', '-')} does not apply"
    with pytest.raises(TritflowError, match=cause):
        load_dataset(tmp_path / name, **option)
    with pytest.raises(TritflowError, match=cause):
        list(predict(create_network(), tmp_path / name, **option))
    with pytest.raises(TritflowError, match="--step does not apply"):
        list(predict(create_network(), tmp_path / name, step=1))


def test_resize_is_rejected_before_allocation(tmp_path):
    np.save(tmp_path / "a.npy", np.zeros((2000, 8, 8), np.uint8))
    with pytest.raises(TritflowError, match="2,000 frames of 4096 x 4096"):
        load_dataset(tmp_path / "a.npy", size=4096)


@pytest.mark.parametrize("classes", [CLASSES, ()])
def test_matlab_labels_count_from_one_unless_ambiguous(tmp_path, classes):
    network, path = create_network(classes=classes), tmp_path / "a.mat"
    savemat(path, {"X": np.moveaxis(FRAMES, 0, -1), "Y": LABELS + 1})
    assert evaluate(network, path).accuracy == 100
    savemat(path, {"X": FRAMES[LABELS < 2], "Y": LABELS[LABELS < 2] + 1})
    load_dataset(path).save(tmp_path / "a.npz")
    for data in path, tmp_path / "a.npz":
        with pytest.raises(TritflowError, match="from 0 or from 1"):
            evaluate(network, data)
        assert evaluate(network, data, label_base=1).accuracy == 100
        assert evaluate(network, data, label_base=0).accuracy == 0


def test_model_without_class_names_needs_their_order():
    network, dataset = create_network(classes=()), create_dataset(FRAMES)
    with pytest.raises(TritflowError, match=r"no class names .* pass --classes"):
        evaluate(network, dataset)
    assert evaluate(network, dataset, classes=CLASSES).accuracy == 100
    with pytest.raises(TritflowError, match="expected 3 distinct names"):
        evaluate(network, dataset, classes=CLASSES[:2])
