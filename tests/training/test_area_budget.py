import json
import re

import numpy as np
import pytest
import torch

from tritflow import TritflowError, compile_model, crossval, load_model, train
from tritflow.api import area_budget
from tritflow.cli import main
from tritflow.training.architecture import load_architecture
from tritflow.training.area_budget import LutEstimate
from tritflow.training.area_model import AreaModel, create_random_network
from tritflow.training.record import read_training_record
from tritflow.training.search_model import SearchModel
from tritflow.training.search_space import SearchSpace
from tritflow_ir.ops import WeightedOperation
from tritflow_ir.types import Shape

RESIDUAL_ARCHITECTURE = """
stem = {channels = 12, stride = 2, weight_bits = 4}
blocks = [
    {channels = 12, residual = true},
    {channels = 20, stride = 2, residual = true, separable = false, sparsity = [0.95, 0]},
]
"""


def count_adder_bits(network):
    """A fast stub of the compiler: one LUT for each input bit of each non-zero weight."""
    by_layer = {
        node.layer.name: np.count_nonzero(node.layer.weights)
        * int(node.input_bounds.high.max()).bit_length()
        for node in network.traces
        if isinstance(node.layer, WeightedOperation)
    }
    return LutEstimate(int(sum(by_layer.values())), by_layer)


@pytest.fixture
def stub_compiler(monkeypatch):
    """Return a function that replaces the compiler's estimate with its argument."""
    return lambda estimate: monkeypatch.setattr(
        area_budget, "CompilerEstimator", lambda _: estimate
    )


@pytest.fixture
def residual_space(tmp_path):
    (tmp_path / "residual.toml").write_text(RESIDUAL_ARCHITECTURE)
    return SearchSpace(load_architecture(tmp_path / "residual.toml"), Shape(12, 12, 2), 3)


@pytest.mark.slow
def test_train_command_shrinks_model_to_compiler_budget(
    make_stripes, fast_options, tmp_path, capsys
):
    fast_options["arch"].write_text("[stem]\nchannels = 24\nstride = 2")
    data, output = make_stripes(), tmp_path / "model.onnx"
    data.save(tmp_path / "data.npz")
    options = f"--arch {fast_options['arch']} --epochs 12 --max-luts 600 --cycles-per-frame 144"
    assert main(["train", str(tmp_path / "data.npz"), "-o", str(output), *options.split()]) == 0

    network = load_model(output)
    build = compile_model(network, tmp_path / "rtl", cycles_per_frame=144, max_dsp=0)
    luts = build.manifest["estimate"]["luts"]
    assert 600 / 1.5 < luts <= 600 / 1.1
    assert len(network.layers[0].weights) < 24
    assert np.mean(network.run(network.quantise(data.x)).argmax(axis=1) == data.y) > 0.9
    assert f"{luts} LUTs at 144 cycles per frame, which meets" in capsys.readouterr().out


def test_budget_that_architecture_meets_changes_nothing(
    make_stripes, fast_options, tmp_path, capsys
):
    make_stripes().save(tmp_path / "data.npz")
    options = f"-o {tmp_path / 'model.onnx'} --arch {fast_options['arch']} --epochs 4"
    assert main(["train", str(tmp_path / "data.npz"), "--max-luts=50000", *options.split()]) == 0
    assert load_model(tmp_path / "model.onnx") == train(make_stripes(), **fast_options)
    printed = capsys.readouterr().out
    assert re.search(r"block1_pointwise +8 +8 +46\n", printed)
    assert "at 144 cycles per frame, which meets the budget of 50,000" in printed


@pytest.mark.parametrize(("trained_luts", "is_met"), [(150, True), (10**4, False)])
def test_underestimated_model_is_retrained_or_reported(
    make_stripes, fast_options, stub_compiler, caplog, trained_luts, is_met
):
    def estimate_luts(network):
        total, by_layer = count_adder_bits(network)
        return LutEstimate(total + trained_luts * bool(network.classes), by_layer)

    stub_compiler(estimate_luts)
    network = train(make_stripes(), max_luts=550, **fast_options)
    record = read_training_record(network.metadata).budget
    assert (record.is_met, record.luts <= 500) == (is_met, is_met)
    assert record.luts == estimate_luts(network).total
    assert (f"reached an estimate of {record.luts:,} LUTs" in caplog.text) != is_met


def test_crossval_reports_budget_of_each_fold(make_stripes, fast_options, stub_compiler):
    stub_compiler(count_adder_bits)
    result = crossval(make_stripes(), folds=2, max_luts=550, **fast_options)
    budgets = json.loads(json.dumps(result.to_json()))["budgets"]
    assert [300 < budget["luts"] <= 500 for budget in budgets] == [True, True]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_luts": 0}, "max_luts: expected an integer above 0, got 0"),
        ({"max_luts": "900"}, "got '900'"),
        ({"max_luts": 900, "cycles_per_frame": -1}, "cycles_per_frame: expected an integer"),
        ({"cycles_per_frame": 100}, "expected with max_luts"),
        ({"max_luts": 900, "cycles_per_frame": 1}, "cannot meet 1 cycles per frame"),
        ({"max_luts": 20}, "max_luts: expected at least"),
    ],
)
def test_invalid_budget_is_rejected(make_stripes, fast_options, options, message):
    with pytest.raises(TritflowError, match=re.escape(message)):
        train(make_stripes(), **fast_options | options | {"epochs": 10**6})


def test_search_space_points_match_their_architectures(residual_space):
    space, rng = residual_space, np.random.default_rng(0)
    largest = space.create_architecture(space.round_values(space.high))
    assert largest.build_convolutions(space.shape) == space.specs
    for _ in range(20):
        values = space.round_values(rng.uniform(space.low, space.high))
        specs = space.create_architecture(values).build_convolutions(space.shape)
        for spec, layer in zip(specs, space.layers[:-1], strict=True):
            _, bits, sparsity = spec.precision
            actual = spec.input_channels, spec.max_input.bit_length(), spec.output.channels, bits
            assert (*actual, 1 - sparsity) == pytest.approx(values[list(layer)])


def test_search_model_holds_target_area_and_trains_every_variable(residual_space):
    area_model, generator = AreaModel(residual_space, count_adder_bits), torch.Generator()
    model = SearchModel(residual_space, area_model, 4000, generator)
    model.set_progress(torch.tensor(0.5))
    for _ in range(20):
        logits = model(torch.rand(4, 2, 12, 12, generator=generator))
    assert area_model(model.compute_values(model.shrinkage)).item() == pytest.approx(4000, rel=1e-3)
    logits[:, 0].square().sum().backward()
    assert np.array_equal(model.logits.grad != 0, residual_space.low < residual_space.high)


@pytest.mark.slow
@pytest.mark.parametrize("arch", ["accurate", "reference"])
def test_area_model_predicts_compiler_estimate(arch):
    space = SearchSpace(load_architecture(arch), Shape(64, 64, 1), 6)
    estimate_luts, rng, errors = area_budget.CompilerEstimator(1024), np.random.default_rng(1), []
    area_model = AreaModel(space, estimate_luts)
    for _ in range(8):
        values = space.round_values(rng.uniform(space.low, space.high))
        network = create_random_network(space.create_architecture(values), space.shape, 6)
        errors.append(area_model(torch.tensor(values)).item() / estimate_luts(network).total - 1)
    assert np.abs(errors).mean() < 0.1
