import json
from dataclasses import replace

import numpy as np
import pytest
import soundfile
from matplotlib import colormaps
from PIL import Image
from scipy.special import expit, softmax

from random_networks import create_reference_like_network
from tritflow.api.compile import compile_model
from tritflow.api.predict import Prediction, evaluate, predict, timeline
from tritflow.api.sim import simulate
from tritflow.cli import main
from tritflow.data import Dataset, Preprocessing, load_dataset
from tritflow.modelfile import save_model
from tritflow.modelfile.reader import OUTPUT_FUNCTION_KEY
from tritflow_common.errors import TritflowError
from tritflow_ir.graph import chain_layers
from tritflow_ir.network import Network
from tritflow_ir.ops import Dense
from tritflow_ir.quantiser import InputQuantiser
from tritflow_ir.types import Shape

CLASSES = ("top", '<b>"; $x')
FRAMES = np.random.default_rng(0).integers(0, 256, (12, 8, 8), dtype=np.uint8)


def create_network(**settings):
    """Return a network whose logits are the sums of a frame's upper and lower half."""
    weights = np.eye(2, dtype=int).repeat(32, axis=1).reshape(2, 8, 8, 1)
    layer = Dense(name="halves", weights=weights, bias=np.zeros(2, int))
    settings = {"classes": CLASSES, "output_scale": 1 / 256, **settings}
    return Network(input_shape=Shape(8, 8, 1), nodes=chain_layers([layer]), **settings)


def compute_logits(frames):
    return frames.reshape(-1, 2, 32).sum(axis=2) / 256


LABELS = compute_logits(FRAMES).argmax(axis=1)


def test_predict_json_prints_one_line_per_frame(tmp_path, capsys):
    save_model(create_network(), tmp_path / "model.onnx")
    np.save(tmp_path / "many.npy", FRAMES[:11, None])
    Image.fromarray(FRAMES[11]).save(tmp_path / "one.png")
    files = [str(tmp_path / name) for name in ("model.onnx", "many.npy", "one.png")]
    assert main(["predict", *files, "--json"]) == 0
    lines = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    assert [line["logits"] for line in lines] == compute_logits(FRAMES).tolist()
    assert [line["label"] for line in lines] == [CLASSES[label] for label in LABELS]
    assert [line["frame"] for line in lines] == [*range(11), 0]
    confidences = softmax(compute_logits(FRAMES), axis=1).max(axis=1)
    np.testing.assert_allclose([line["confidence"] for line in lines], confidences)
    assert main(["predict", *files]) == 0
    last = capsys.readouterr().out.splitlines()[-1]
    assert last == f"{files[2]}[0]  {CLASSES[LABELS[11]]}  {confidences[11]:.1%}"


def test_labels_follow_real_logits_of_quantised_frames(tmp_path):
    quantiser = InputQuantiser(scale=0.25, zero_point=255.0)
    network = create_network(
        quantiser=quantiser, output_scale=(1 / 256, -1 / 256), output_offset=(0, 32.0)
    )
    np.save(tmp_path / "decibels.npy", (FRAMES - 255.0) / 4)
    expected = compute_logits(FRAMES) * [1, -1] + [0, 32]
    predictions = list(predict(network, tmp_path / "decibels.npy"))
    assert [p.logits for p in predictions] == expected.tolist()
    assert [p.index for p in predictions] == expected.argmax(axis=1).tolist()


def test_files_are_preprocessed_like_training_data(tmp_path):
    for index, frame in enumerate(FRAMES):
        directory = tmp_path / "data" / CLASSES[LABELS[index]]
        directory.mkdir(parents=True, exist_ok=True)
        colors = colormaps["turbo"](frame.repeat(2, 0).repeat(3, 1), bytes=True)
        Image.fromarray(np.pad(colors, [(5, 1), (0, 0), (0, 0)])).save(directory / f"{index}.png")
    dataset = load_dataset(tmp_path / "data", colormap="turbo", crop="5:21,:", size="8x8")
    dataset.save(tmp_path / "data.npz")
    np.save(tmp_path / "ready.npy", dataset.x)
    model = tmp_path / "model.onnx"
    save_model(create_network(metadata=dataset.create_metadata()), model)
    for name in ("data", "data.npz", "ready.npy"):
        assert [p.logits for p in predict(model, tmp_path / name)] == compute_logits(
            dataset.x
        ).tolist()
    assert evaluate(model, tmp_path / "data").accuracy == 100
    assert evaluate(model, tmp_path / "data.npz").accuracy == 100


def test_crop_is_applied_once_even_if_size_is_unchanged(tmp_path):
    np.savez(tmp_path / "raw.npz", x=FRAMES, y=LABELS)
    dataset = load_dataset(tmp_path / "raw.npz", crop="0:4,:", size="8x8")
    dataset.save(tmp_path / "made.npz")
    network = create_network(metadata=dataset.create_metadata())
    for name in ("raw.npz", "made.npz"):
        logits = [p.logits for p in predict(network, tmp_path / name)]
        assert logits == compute_logits(FRAMES[:, :4].repeat(2, 1)).tolist()
        assert evaluate(network, load_dataset(tmp_path / name)) == evaluate(
            network, tmp_path / name
        )


@pytest.mark.parametrize("crop", ["2:,:", "0:4,0:4", "0:20,0:20"])
def test_array_in_model_layout_is_not_cropped_again(tmp_path, crop):
    np.savez(tmp_path / "raw.npz", x=np.tile(FRAMES, (3, 3)), y=LABELS)
    network = create_network(
        metadata=load_dataset(tmp_path / "raw.npz", crop=crop, size="8x8").create_metadata()
    )
    np.save(tmp_path / "a.npy", FRAMES[:, None])
    assert [p.logits for p in predict(network, tmp_path / "a.npy")] == compute_logits(
        FRAMES
    ).tolist()


def test_dataset_may_be_in_model_layout(tmp_path):
    path = tmp_path / "a.npz"
    np.savez(path, x=FRAMES[:, None], y=LABELS)
    assert [p.logits for p in predict(create_network(), path)] == compute_logits(FRAMES).tolist()
    assert evaluate(create_network(), path).accuracy == 100


def test_frames_of_another_size_are_rejected_unless_resized(tmp_path):
    np.save(tmp_path / "a.npy", FRAMES.repeat(2, 1))
    with pytest.raises(TritflowError, match=r"a\.npy: expected .* 8 x 8 x 1, got 16 x 8 x 1"):
        list(predict(create_network(), tmp_path / "a.npy"))
    assert [
        p.index for p in predict(create_network(), tmp_path / "a.npy", size=(8, 8))
    ] == LABELS.tolist()
    np.save(tmp_path / "a.npy", FRAMES[:0])
    with pytest.raises(TritflowError, match="no frames"):
        list(predict(create_network(), tmp_path / "a.npy"))


@pytest.mark.parametrize("iq", [False, True])
def test_model_of_recordings_does_not_resize_frames(tmp_path, iq):
    settings = Preprocessing(size=(8, 8), seconds=1, max_doppler=200, iq=iq)
    data = Dataset(x=FRAMES, y=LABELS, classes=CLASSES, preprocessing=settings)
    network = create_network(metadata=data.create_metadata())
    np.savez(tmp_path / "a.npz", x=FRAMES.repeat(2, 1), y=LABELS)
    for call in predict, evaluate:
        with pytest.raises(TritflowError, match="8 x 8 x 1, got 16 x 8 x 1"):
            list(call(network, tmp_path / "a.npz"))
    assert evaluate(network, tmp_path / "a.npz", size="8x8").accuracy == 100


def test_predict_prints_timeline_of_recording(tmp_path, capsys):
    time = np.arange(70_000) / 1000
    samples = 0.5 * np.exp(2j * np.pi * np.where(time < 62, 100, -100) * time)
    path = tmp_path / "long.wav"
    soundfile.write(path, np.stack([samples.real, samples.imag], axis=1), 1000)
    trained_on = load_dataset(path, size="8", seconds=1, max_doppler=200)
    save_model(create_network(metadata=trained_on.create_metadata()), tmp_path / "model.onnx")
    assert main(["predict", str(tmp_path / "model.onnx"), str(path), "--step", "1"]) == 0
    assert capsys.readouterr().out.splitlines() == [
        f"{path}  0:00:00.00 - 0:01:02.00  top  100.0%",
        f"{path}  0:01:02.00 - 0:01:10.00  {CLASSES[1]}  100.0%",
    ]


def test_timeline_splits_overlapping_frames_at_midpoint():
    common = {"index": 0, "logits": [], "file": "", "frame": 0}
    frames = [
        Prediction(label=label, confidence=confidence, start=start, end=start + 4, **common)
        for label, confidence, start in [("a", 1, 0), ("a", 0.5, 2), ("b", 0.6, 4)]
    ]
    activities = [tuple(vars(activity).values()) for activity in timeline(frames)]
    assert activities == [("a", 0.75, 0, 5), ("b", 0.6, 5, 8)]


@pytest.mark.parametrize(
    ("model_classes", "data_classes", "y"),
    [
        (CLASSES, CLASSES[::-1], 1 - LABELS),
        (CLASSES, ("unused", *CLASSES), 1 + LABELS),
        (CLASSES, ("0", "1"), LABELS),
        ((), ("0", "1"), LABELS),
        (("1", "0"), ("0", "1"), 1 - LABELS),
        (("e\u0301", "b"), ("b", "é"), 1 - LABELS),
    ],
)
def test_classes_are_matched_by_name(model_classes, data_classes, y):
    result = evaluate(
        create_network(classes=model_classes), Dataset(x=FRAMES, y=y, classes=data_classes)
    )
    assert (result.accuracy, result.confusion) == (100, np.diag(np.bincount(LABELS)).tolist())


@pytest.mark.parametrize(
    ("model_classes", "data_classes"),
    [(CLASSES, ("top", "side")), (CLASSES, ("1", "2")), (("1", "2"), ("0", "1")), ((), ("1", "2"))],
)
def test_class_unknown_to_model_is_rejected(model_classes, data_classes):
    with pytest.raises(
        TritflowError, match=r"the model has no class|labels from 0 to 1, got 1 to 2"
    ):
        evaluate(
            create_network(classes=model_classes), Dataset(x=FRAMES, y=LABELS, classes=data_classes)
        )


def test_evaluate_prints_accuracy_and_requires_labels(tmp_path, capsys):
    model, data = str(tmp_path / "model.onnx"), str(tmp_path / "data.npz")
    save_model(create_network(), model)
    y = LABELS ^ (np.arange(12) < 3)
    Dataset(x=FRAMES, y=y, classes=CLASSES, simulated=True).save(data)
    assert main(["evaluate", model, data, "--json", str(tmp_path / "score.json")]) == 0
    assert "accuracy 75.00% on 12 simulated frames (integer model)" in capsys.readouterr().out
    confusion = json.loads((tmp_path / "score.json").read_text())["confusion"]
    assert np.sum(confusion, axis=1).tolist() == np.bincount(y).tolist()
    np.save(tmp_path / "frames.npy", FRAMES)
    with pytest.raises(TritflowError, match="no labels"):
        evaluate(model, tmp_path / "frames.npy")


def test_build_predicts_with_its_rtl(tmp_path):
    network = create_reference_like_network(0, side=8, widths=(2, 2, 2), classes=2)
    build = compile_model(network, tmp_path / "build")
    data = tmp_path / "data.npz"
    np.savez(data, x=FRAMES, y=LABELS)
    expected = list(predict(network, data))
    assert evaluate(build.folder, data) == replace(evaluate(network, data), on_rtl=True)
    # With other weights in the build's model file, only the RTL has the original ones.
    other = create_reference_like_network(1, side=8, widths=(2, 2, 2), classes=2)
    save_model(replace(network, nodes=other.nodes), build.model)
    assert list(predict(build.model, data)) != expected
    assert list(predict(build.folder, data)) == expected


@pytest.mark.parametrize(
    ("call", "frames", "message"),
    [
        ("run", FRAMES / 255, "quantise"),
        ("run", FRAMES[:, :4], r"\(N, 8, 8, 1\), got \(12, 4, 8\)"),
        ("quantise", FRAMES[0].tolist(), r"\(N, 8, 8, 1\), got \(8, 8\)"),
    ],
)
def test_network_rejects_invalid_frames(call, frames, message):
    with pytest.raises(TritflowError, match=message):
        getattr(create_network(), call)(frames)


@pytest.mark.parametrize(
    ("others", "variable"),
    [
        ({"Y": np.linspace(0, 1, 12)}, "X"),
        ({"Y": np.arange(12) % 2}, "X"),
        ({"X": FRAMES[::-1], "Y": np.arange(12) % 2}, "S"),
        ({"x": FRAMES[::-1], "y": np.arange(12) % 2}, "S"),
    ],
)
def test_variable_option_overrides_other_arrays(tmp_path, others, variable):
    np.savez(tmp_path / "a.npz", **others, **{variable: FRAMES})
    actual = predict(create_network(), tmp_path / "a.npz", variable=variable)
    np.save(tmp_path / "alone.npy", FRAMES)
    expected = predict(create_network(), tmp_path / "alone.npy")
    assert [list(frame.logits) for frame in actual] == [list(frame.logits) for frame in expected]


@pytest.mark.parametrize("function", ["Sigmoid", "Softmax", "LogSoftmax"])
def test_confidence_follows_output_function(tmp_path, function):
    network = create_network(output_offset=-16.0, metadata={OUTPUT_FUNCTION_KEY: function})
    np.save(tmp_path / "a.npy", FRAMES)
    logits = compute_logits(FRAMES) - 16
    expected = expit(logits) if function == "Sigmoid" else softmax(logits, axis=1)
    actual = [prediction.confidence for prediction in predict(network, tmp_path / "a.npy")]
    np.testing.assert_allclose(actual, expected.max(axis=1))


@pytest.mark.parametrize(("classes", "names"), [((), ("0", "1")), (("up",), ("not up", "up"))])
def test_single_logit_is_binary_classifier(tmp_path, classes, names):
    weights = np.repeat([-1, 1], 32).reshape(1, 8, 8, 1)
    nodes = chain_layers([Dense(name="difference", weights=weights, bias=np.zeros(1, int))])
    network = replace(create_network(classes=()), nodes=nodes, classes=classes)
    path = tmp_path / "a.npz"
    Dataset(x=FRAMES, y=LABELS, classes=names).save(path)
    predictions = list(predict(network, path))
    assert [(p.index, p.label) for p in predictions] == [(y, names[y]) for y in LABELS]
    expected = softmax(compute_logits(FRAMES), axis=1).max(axis=1)
    np.testing.assert_allclose([p.confidence for p in predictions], expected)
    assert evaluate(network, path).confusion == np.diag(np.bincount(LABELS)).tolist()
    named = Dataset(x=FRAMES, y=1 - LABELS, classes=("a", "b"))
    assert evaluate(network, named, classes=["b", "a"]).accuracy == 100
    if not classes:
        assert simulate(compile_model(network, tmp_path / "build"), path).accuracy.percent == 100
