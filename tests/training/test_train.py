import json
import re
from dataclasses import replace

import numpy as np
import pytest
import torch

from tritflow import TritflowError, load_model, train
from tritflow.cli import main
from tritflow.training import loader, trainer
from tritflow.training.architecture import Augmentation, load_architecture
from tritflow.training.batches import (
    augment_batch,
    compute_value_ranges,
    mix_batch,
    sample_balanced_indices,
    to_feature_maps,
)
from tritflow.training.config import Hyperparameters, TrainingConfig
from tritflow.training.distillation import create_teacher_config
from tritflow.training.float_model import FloatModel
from tritflow.training.inputs import choose_quantiser
from tritflow.training.layers import QuantisedConv2d
from tritflow.training.record import METADATA_KEY
from tritflow.training.steps import StepRunner, StepSettings
from tritflow_ir.quantiser import InputQuantiser
from tritflow_ir.types import Shape

NO_OPTIONAL_AUGMENTATION = Augmentation()
AUGMENTATIONS = [Augmentation(warp=True), Augmentation(mix=True), Augmentation(fade=0.5)]


def test_train_command_scores_held_out_groups_and_saves_model(
    make_stripes, fast_options, tmp_path, capsys
):
    data, output = make_stripes(), tmp_path / "new" / "model.onnx"
    data.save(tmp_path / "data.npz")
    options = f"--arch {fast_options['arch']} --epochs 12 --jobs 1 --holdout 0.25 --requant shift"
    assert main(["train", str(tmp_path / "data.npz"), "-o", str(output), *options.split()]) == 0

    network = load_model(output)
    score = json.loads(network.metadata[METADATA_KEY])["holdout"]
    held_out = data.subset(np.isin(data.groups, score["groups"]))
    is_correct = network.run(network.quantise(held_out.x)).argmax(axis=1) == held_out.y
    assert (len(held_out), score["integer"]) == (12, 100 * is_correct.mean())
    assert min(score["integer"], score["fp32"]) > 90
    assert network.classes == data.classes
    for layer in network.layers[:-1]:
        assert (np.bitwise_count(layer.activation.multiplier) == 1).all()
    captured = capsys.readouterr()
    assert f"integer {score['integer']:.1f}%" in captured.out
    assert "left" in captured.err


@pytest.mark.parametrize(
    ("line", "requant", "bits"),
    [
        ("", None, 1),
        ("", "dyadic", 3),
        ("multiplier_bits = 5", None, 5),
        ("multiplier_bits = 5", "dyadic", 5),
        ("multiplier_bits = 5", "shift", 1),
    ],
)
def test_requantiser_defaults_to_shift(make_stripes, fast_options, line, requant, bits):
    fast_options["arch"].write_text(line + fast_options["arch"].read_text())
    network = train(make_stripes(), requant=requant, **fast_options)
    multipliers = np.concatenate([layer.activation.multiplier for layer in network.layers[:-1]])
    assert int((multipliers // (multipliers & -multipliers)).max()).bit_length() == bits
    recorded_requant = json.loads(network.metadata[METADATA_KEY])["requant"]
    assert recorded_requant == ("shift" if bits == 1 else "dyadic")


def test_held_out_frames_do_not_affect_model(make_stripes, fast_options):
    data = make_stripes()
    data = replace(data, x=data.x - 300.0)
    network = train(data, holdout=0.25, **fast_options)
    held_out = np.isin(data.groups, json.loads(network.metadata[METADATA_KEY])["holdout"]["groups"])
    corrupted = replace(data, x=np.where(held_out[:, None, None], 5000, data.x))
    assert train(corrupted, holdout=0.25, **fast_options) == network


def test_training_is_deterministic_for_seed(make_stripes, fast_options):
    first = train(make_stripes(), **fast_options)
    torch.manual_seed(5)
    assert train(make_stripes(), **fast_options) == first
    assert train(make_stripes(), seed=1, **fast_options) != first
    assert train(make_stripes(), augment=False, **fast_options) != first


@pytest.mark.parametrize("frames", [2, 70, 2000])
def test_stages_partition_epochs_and_reserve_recovery_steps(frames):
    steps = max(1, frames // Hyperparameters.batch_size)
    for epochs in range(3, 300):
        hyperparameters = Hyperparameters(epochs=epochs)
        stages = hyperparameters.get_stages(frames)
        assert [epoch for stage in stages for epoch in stage] == list(range(epochs))
        assert stages.fp32 and stages.ternary and stages.integer
        assert not 0 < len(stages.tuning) * steps < 10
        ternary = len(stages.ternary) * steps
        assert (1 - hyperparameters.get_blend_fraction(frames)) * ternary > min(
            ternary / 2, 50
        ) - 0.01


@pytest.mark.parametrize(
    ("finished", "requant"),
    [(2, "dyadic"), (12, "dyadic"), (26, "dyadic"), (26, "shift"), (28, "shift"), (29, "dyadic")],
    ids=["fp32", "ternary", "tuning", "rounding", "dense_frozen", "integer"],
)
def test_interrupted_run_resumes_to_identical_model(
    make_stripes, fast_options, cache_directory, monkeypatch, finished, requant
):
    data, options = make_stripes((22, 22, 22)), fast_options | {"epochs": 30, "requant": requant}
    uninterrupted = train(data, **options)
    assert Hyperparameters(epochs=30).get_stages(len(data)).tuning == range(24, 29)
    run_epoch, started = trainer.Trainer._train_epoch, []

    def interrupt_once(self, runner, epoch, schedule):
        started.append(epoch)
        if len(started) == finished + 1:
            raise KeyboardInterrupt
        return run_epoch(self, runner, epoch, schedule)

    monkeypatch.setattr(trainer, "_CHECKPOINT_INTERVAL_SECONDS", 0)
    monkeypatch.setattr(trainer.Trainer, "_train_epoch", interrupt_once)
    with pytest.raises(KeyboardInterrupt):
        train(data, **options)
    resumed = train(data, **options)
    assert started == [*range(finished + 1), *range(finished, 30)]
    assert (resumed, resumed.metadata) == (uninterrupted, uninterrupted.metadata)
    assert not list(cache_directory.rglob("*.pt"))


def test_mismatched_and_corrupt_checkpoints_are_skipped(make_stripes, fast_options, tmp_path):
    checkpoint_options = fast_options | {"checkpoints": tmp_path / "kept"}
    data = make_stripes()
    train(data, **checkpoint_options)
    settings = [
        {"sparsity": 0.6},
        {"multiplier_bits": 5},
        *({"augmentation": k} for k in AUGMENTATIONS),
    ]
    tiny = load_architecture(fast_options["arch"])
    others = [{"arch": replace(tiny, **setting)} for setting in settings]
    for change in ({"seed": 1}, {"requant": "dyadic"}, {"epochs": 5}, *others):
        assert train(data, **checkpoint_options | change) == train(data, **fast_options | change)
    relabelled = replace(data, y=data.y[::-1])
    assert train(relabelled, **checkpoint_options) == train(relabelled, **fast_options)
    for file in (tmp_path / "kept").iterdir():
        file.write_bytes(file.read_bytes()[:1000])
    assert train(data, **checkpoint_options) == train(data, **fast_options)


def test_requantisers_use_separate_tuning_checkpoints(make_stripes, fast_options, tmp_path):
    data, options = make_stripes((22, 22, 22)), fast_options | {"epochs": 30}
    train(data, checkpoints=tmp_path / "kept", **options)
    options |= {"requant": "dyadic"}
    assert train(data, checkpoints=tmp_path / "kept", **options) == train(data, **options)


def test_unwritable_cache_does_not_fail_training(make_stripes, fast_options, cache_directory):
    cache_directory.write_text("not a directory")
    assert train(make_stripes(), **fast_options).classes == make_stripes().classes


def test_distillation_changes_model_but_not_baseline(make_stripes, fast_options, tmp_path):
    architecture = load_architecture(fast_options["arch"])
    options = fast_options | {"holdout": 0.25, "checkpoints": tmp_path / "kept", "epochs": 24}
    baseline = train(make_stripes(), **options)
    distilled = train(make_stripes(), **options | {"arch": replace(architecture, distil=True)})
    first, second = (json.loads(n.metadata[METADATA_KEY])["holdout"] for n in (baseline, distilled))
    assert distilled != baseline
    assert second["integer"] > 90
    assert first["fp32_confusion"] == second["fp32_confusion"]


@pytest.mark.parametrize("frames", [2, 48, 700, 5000])
def test_teacher_gets_minimum_sample_count(frames):
    config = TrainingConfig(
        architecture=load_architecture("reference"), hyperparameters=Hyperparameters()
    )
    epochs = create_teacher_config(
        config, student_epochs=3, frame_count=frames
    ).hyperparameters.epochs
    assert epochs * max(frames, Hyperparameters.batch_size) >= 2000


@pytest.mark.parametrize(("frames", "expected"), [(100, 32), (700, 50), (5000, 64)])
def test_batch_size_grows_with_frame_count_up_to_limit(frames, expected):
    assert Hyperparameters().enlarge_batch(frames, max_batch_size=64).batch_size == expected


@pytest.mark.parametrize(("arch", "stride"), [("reference", 2), ("accurate", 4), ("compact", 4)])
def test_teacher_stem_has_student_stride(arch, stride):
    config = TrainingConfig(architecture=load_architecture(arch), hyperparameters=Hyperparameters())
    teacher = create_teacher_config(config, student_epochs=100, frame_count=1000).architecture
    assert teacher.blocks[0].stride == (stride, stride)


def test_single_frame_class_is_learnt_and_never_held_out(make_stripes, fast_options):
    data = make_stripes((30, 1, 30))
    network = train(data, holdout=0.3, **fast_options | {"epochs": 15})
    assert network.run(network.quantise(data.x[data.y == 1])).argmax() == 1
    assert sum(json.loads(network.metadata[METADATA_KEY])["holdout"]["confusion"][1]) == 0


@pytest.mark.parametrize("seed", range(3))
def test_training_fits_one_frame_per_class(make_stripes, fast_options, seed):
    data = make_stripes((1, 1), (9, 7, 3))
    mixing = replace(load_architecture(fast_options["arch"]), augmentation=Augmentation(mix=True))
    network = train(data, seed=seed, **fast_options | {"arch": mixing, "epochs": 40})
    assert np.array_equal(network.run(network.quantise(data.x)).argmax(axis=1), data.y)


def test_constant_frames_are_classified_by_value(make_stripes, fast_options):
    data = make_stripes((12, 12))
    data = replace(data, x=np.zeros_like(data.x) + np.uint8(data.y * 200)[:, None, None])
    network = train(data, **fast_options | {"epochs": 15})
    assert np.array_equal(network.run(network.quantise(data.x)).argmax(axis=1), data.y)


@pytest.mark.parametrize(
    ("corrupt", "options", "message"),
    [
        (lambda d: d.subset(d.y == 1), {}, "only the class 'down'"),
        (lambda d: replace(d, x=d.x * 0 + 7), {}, "nothing to learn"),
        (
            lambda d: replace(d, x=np.where(d.x == 9, np.nan, d.x)),
            {},
            "expected finite values, got NaN",
        ),
        (lambda d: replace(d, x=d.x + 1e12), {}, "cannot be told apart in float32"),
        (lambda d: replace(d, groups=d.y * 0), {"holdout": 0.2}, "one group"),
        (lambda d: replace(d, groups=d.y), {"holdout": 0.2}, "would leave a class"),
        (None, {"holdout": 20}, "between 0 and 1"),
        (None, {"holdout": float("nan")}, "between 0 and 1"),
        (None, {"epochs": 0}, "3 or more"),
        (None, {"seed": -1}, "seed: expected"),
        (None, {"jobs": 0}, "jobs: expected"),
        (None, {"requant": "float"}, "dyadic or shift"),
        (None, {"arch": "refrence"}, "a TOML file or a preset (accurate, compact, reference)"),
        (None, {"device": "abacus"}, "device 'abacus' cannot be used"),
    ],
)
def test_train_rejects_invalid_input_and_preserves_output(
    make_stripes, fast_options, tmp_path, corrupt, options, message
):
    output = tmp_path / "model.onnx"
    output.write_text("earlier")
    with pytest.raises(TritflowError, match=re.escape(message)):
        train(
            corrupt(make_stripes()) if corrupt else make_stripes(), output, **fast_options | options
        )
    assert output.read_text() == "earlier"


@pytest.mark.parametrize("output", ["data.npz", ".", "data.npz/model.onnx"])
def test_unwritable_output_is_rejected_before_training(make_stripes, tmp_path, capsys, output):
    make_stripes().save(tmp_path / "data.npz")
    assert main(["train", str(tmp_path / "data.npz"), "-o", str(tmp_path / output)]) == 1
    assert capsys.readouterr().err.startswith("tritflow: error")


def test_missing_torch_error_names_extra(monkeypatch):
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    with pytest.raises(TritflowError, match=r"tritflow\[train\]"):
        train()


def test_input_quantiser_preserves_bytes_and_ignores_outliers():
    frames = np.random.default_rng(0).random((50, 32, 32, 1))
    assert choose_quantiser(np.uint8(frames * 9)) == InputQuantiser()
    assert choose_quantiser(np.rint(frames * 255)) == InputQuantiser()
    frames[0, 0, 0] = 1e6
    assert len(np.unique(choose_quantiser(frames)(frames))) > 128


def test_sampling_balances_classes_and_permutes_balanced_data():
    generator = torch.Generator().manual_seed(0)
    uneven = torch.tensor([0] * 90 + [2] * 10)
    assert abs(int((uneven[sample_balanced_indices(uneven, generator)] == 2).sum()) - 50) <= 5
    assert sorted(sample_balanced_indices(torch.arange(60) % 3, generator).tolist()) == list(
        range(60)
    )


@pytest.mark.parametrize("counts", [(40, 40, 40, 40), (100, 20, 25, 15)])
def test_every_batch_is_class_balanced(counts):
    labels = torch.arange(4).repeat_interleave(torch.tensor(counts))
    for batch in sample_balanced_indices(labels, torch.Generator().manual_seed(0)).split(16):
        assert (labels[batch].bincount(minlength=4) - 4).abs().max() <= 1


@pytest.mark.parametrize("augmentation", [NO_OPTIONAL_AUGMENTATION, Augmentation(warp=True)])
def test_augmented_values_are_bytes(make_stripes, augmentation):
    frames = torch.from_numpy(make_stripes(shape=(12, 9, 2)).x)
    feature_maps, ranges, generator = (
        to_feature_maps(frames),
        compute_value_ranges(frames),
        torch.Generator(),
    )
    augmented = augment_batch(feature_maps, ranges, 1, generator, augmentation)
    assert torch.equal(augmented, augmented.round().clamp(0, 255))
    assert augmented.shape == feature_maps.shape
    assert not torch.equal(augmented, feature_maps)
    assert torch.equal(
        augment_batch(feature_maps, ranges, 0, generator, augmentation), feature_maps
    )
    assert not augment_batch(feature_maps * 0, ranges, 1, generator, augmentation).any()


@pytest.mark.parametrize("peak", [1, 2, 5, 16, 100, 200])
def test_augmentation_scales_with_channel_range(peak):
    peaks = torch.tensor([peak, 180], dtype=torch.uint8)
    frames = torch.zeros(200, 16, 16, 2, dtype=torch.uint8)
    frames[:, 4:12, 4:12] = peaks
    frames[0, 0, 0] = 255
    augmented = augment_batch(
        to_feature_maps(frames),
        compute_value_ranges(frames),
        1,
        torch.Generator(),
        NO_OPTIONAL_AUGMENTATION,
    )
    rounding = 0.5
    assert ((augmented[1:].amax((2, 3)) - peaks).abs() <= 0.3 * peaks + rounding).all()


def test_only_warp_makes_time_axis_nonlinear():
    feature_maps = torch.zeros(100, 1, 4, 256)
    feature_maps[..., 93:99] = feature_maps[..., 125:131] = feature_maps[..., 157:163] = 200

    def measure_nonlinearity(augmentation):
        augmented = augment_batch(
            feature_maps, torch.tensor(256.0), 1, torch.Generator(), augmentation
        )[:, 0, 0]
        edge_indices = [
            ((row[1:] > 50) & (row[:-1] <= 50)).nonzero().flatten() for row in augmented
        ]
        return max(int(times.diff(n=2).abs()) for times in edge_indices if len(times) == 3)

    assert (
        measure_nonlinearity(NO_OPTIONAL_AUGMENTATION)
        <= 2
        < measure_nonlinearity(Augmentation(warp=True))
    )


def test_augmentation_does_not_replicate_edge_columns():
    feature_maps = torch.zeros(100, 1, 4, 64)
    feature_maps[..., [0, -1]] = 200
    augmented = augment_batch(
        feature_maps, torch.tensor(256.0), 1, torch.Generator(), NO_OPTIONAL_AUGMENTATION
    )
    assert 0 < (augmented[:, 0, 0] > 0).sum(1).max() <= 6


@pytest.mark.parametrize("peak", [1, 2, 250])
def test_mixup_uses_same_fractions_for_frames_and_targets(peak):
    labels = torch.arange(200) % 3
    feature_maps = to_feature_maps(torch.eye(4)[labels].view(-1, 1, 1, 4) * peak)
    mixed, targets = mix_batch(feature_maps, torch.eye(4)[labels], 1, torch.Generator())
    assert torch.allclose(mixed.flatten(1) / peak, targets)
    assert torch.equal(targets.argmax(1), labels)
    assert 40 < (targets.amax(1) < 1).sum() < 100


@pytest.mark.parametrize("augmentation", AUGMENTATIONS)
def test_each_augmentation_changes_model_unless_disabled(make_stripes, fast_options, augmentation):
    changed = fast_options | {
        "arch": replace(load_architecture(fast_options["arch"]), augmentation=augmentation)
    }
    assert train(make_stripes(), **changed) != train(make_stripes(), **fast_options)
    assert train(make_stripes(), augment=False, **changed) == train(
        make_stripes(), augment=False, **fast_options
    )


def test_augmentation_strength_decays_only_with_fade(make_stripes, fast_options, monkeypatch):
    strengths = []

    def record(feature_maps, ranges, strength, generator, augmentation):
        strengths.append(strength)
        return feature_maps

    monkeypatch.setattr(loader, "augment_batch", record)
    train(make_stripes(), **fast_options)
    assert set(strengths) == {1}
    strengths.clear()
    fast_options["arch"].write_text("fade = 0.7\n" + fast_options["arch"].read_text())
    train(make_stripes(), **fast_options)
    assert strengths[0] == 1 and 0 < strengths[-1] < 0.6


@pytest.mark.parametrize("weight_bits", [2, 3, 8])
def test_blend_weights_converges_monotonically_to_integers(weight_bits):
    architecture = replace(load_architecture("reference"), weight_bits=weight_bits)
    [spec, *_] = architecture.build_convolutions(Shape(12, 12, 1))
    convolution = QuantisedConv2d(spec, torch.Generator(), per_channel=True)
    blended = list(map(convolution.blend_weights, torch.tensor([0, 0.3, 0.6, 0.99, 1])))
    assert torch.allclose(blended[0], convolution.weight, atol=1e-5)
    gaps = (torch.stack(blended) - convolution.quantise_weights()[0]).abs()
    assert (gaps.diff(dim=0) < 1e-6).all()
    assert gaps[-2].mean() < gaps[0].mean() / 20 and gaps[-1].max() < 1e-7
    blended[2].sum().backward()
    assert (convolution.weight.grad == 1).all()


def test_zero_dense_rate_freezes_only_dense_weights():
    architecture, generator = load_architecture("reference"), torch.Generator()
    specs = architecture.build_convolutions(Shape(8, 8, 1))
    model = FloatModel(specs, architecture.build_dense(3), generator)
    model.freeze_convolutions()
    initial_weights = model.dense.weight.clone()
    runner = StepRunner(model, Hyperparameters())
    batch = torch.rand(3, 1, 8, 8, generator=generator), torch.eye(3)
    runner.run_epoch([batch], [StepSettings(rate_factor=0.5, dense_rate_factor=0)])
    assert model.dense.weight.equal(initial_weights) and model.bias.any()
    runner.run_epoch([batch], [StepSettings(rate_factor=0.5, dense_rate_factor=0.5)])
    assert not model.dense.weight.equal(initial_weights)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA GPU")
def test_training_runs_on_cuda(make_stripes, fast_options):
    data = make_stripes()
    network = train(data, device="cuda", **fast_options | {"epochs": 12})
    assert np.mean(network.run(network.quantise(data.x)).argmax(axis=1) == data.y) > 0.9
