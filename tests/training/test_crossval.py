import json
import re
from dataclasses import replace

import joblib
import numpy as np
import pytest

from tritflow import TritflowError, crossval, train
from tritflow.cli import main
from tritflow.training.results import ModelSize
from tritflow.training.splits import create_fold_masks, create_holdout_mask
from tritflow_ir.graph import chain_layers


def test_total_bytes_includes_requantiser_offsets(make_stripes, fast_options):
    network = train(make_stripes(), **fast_options)
    *first, pool, dense = network.layers

    def get_total_bytes(offset):
        requantiser = replace(pool.activation, offset=np.full(8, offset))
        layers = *first, replace(pool, activation=requantiser), dense
        return ModelSize.from_network(replace(network, nodes=chain_layers(layers))).total_bytes

    assert get_total_bytes(-100) == get_total_bytes(0) + 8


def test_crossval_command_prints_and_saves_every_fold(make_stripes, fast_options, tmp_path, capsys):
    data = make_stripes()
    data = replace(data, fold=np.where(data.groups < 2, 7, 3))
    data.save(tmp_path / "data.npz")
    options = f"--arch {fast_options['arch']} --epochs 4 --jobs 1 --json {tmp_path / 'out.json'}"
    assert main(["crossval", str(tmp_path / "data.npz"), *options.split()]) == 0

    saved = json.loads((tmp_path / "out.json").read_text())
    network = train(data.subset(data.fold == 3), **fast_options)
    held_out = data.subset(data.fold == 7)
    is_correct = network.run(network.quantise(held_out.x)).argmax(axis=1) == held_out.y
    assert saved["integer"][1] == 100 * is_correct.mean()
    assert (saved["frames"], len(saved["fp32"])) == ([36, 12], 2)
    assert saved["weight_bytes"] == [(6 * 12 + 6 * 9 + 6 * 8 + 8 * 3 + 3) // 4] * 2
    assert np.sum(saved["confusion"]["integer"], axis=1).tolist() == [16, 16, 16]
    captured = capsys.readouterr().out
    assert re.search(rf"mean .* {np.mean(saved['integer']):.2f} .*\nstd dev", captured)
    assert captured.count("true \\ predicted") == 2


@pytest.mark.parametrize("groups", [None, 5, 7, 30])
def test_splits_keep_groups_intact_and_folds_partition_frames(make_stripes, groups):
    data = make_stripes((40, 25, 10), groups=groups)
    masks, held_out = create_fold_masks(data), create_holdout_mask(data, 0.2)
    assert len(masks) == 5
    assert (np.sum(masks, axis=0) == 1).all()
    assert 0.12 < held_out.mean() < 0.3
    for mask in [*masks, held_out]:
        assert set(data.y[~mask]) == {0, 1, 2}
        assert groups is None or not set(data.groups[mask]) & set(data.groups[~mask])


@pytest.mark.parametrize(
    ("corrupt", "folds", "message"),
    [
        (lambda d: replace(d, groups=d.groups % 3), None, "the data has 3; give --folds 3"),
        (lambda d: replace(d, fold=np.arange(48) % 5), None, "puts group 0 in several folds"),
        (lambda d: replace(d, fold=d.y * 0), None, "names one fold"),
        (lambda d: d.subset(np.arange(33)), None, "class 'none' (1 in all) is in one fold"),
        (lambda d: d.subset(d.y == 0), None, "only the class 'across'"),
        (lambda d: d, 1, "2 or more"),
    ],
)
def test_crossval_rejects_invalid_folds(make_stripes, fast_options, corrupt, folds, message):
    with pytest.raises(TritflowError, match=re.escape(message)):
        crossval(corrupt(make_stripes()), folds=folds, **fast_options)


def test_dask_backend_matches_serial_result(make_stripes, fast_options):
    distributed = pytest.importorskip("distributed")
    expected = crossval(make_stripes(), folds=2, **fast_options)
    local = {"n_workers": 1, "threads_per_worker": 2, "dashboard_address": None}
    with (
        distributed.LocalCluster(host="127.0.0.1", **local) as cluster,
        distributed.Client(cluster) as client,
        joblib.parallel_config(backend="dask"),
    ):
        distributed_result = crossval(make_stripes(), folds=2, **fast_options | {"jobs": None})
        executed = client.run(lambda dask_worker: dask_worker.state.executed_count)
    assert sum(executed.values()) >= 4
    assert distributed_result == expected


@pytest.mark.slow
def test_multiprocess_result_matches_serial_result(make_stripes, fast_options):
    expected = crossval(make_stripes(), folds=2, **fast_options)
    assert crossval(make_stripes(), folds=2, **fast_options | {"jobs": 2}) == expected
