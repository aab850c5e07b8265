import itertools
import re

import numpy as np
import pytest

from tritflow import TritflowError
from tritflow.api.area_budget import CompilerEstimator
from tritflow.training.architecture import Architecture, Block, load_architecture
from tritflow.training.area_model import create_random_network
from tritflow_ir.types import Shape

STEM = "[stem]\nchannels = 4\n"


def test_load_architecture_accepts_bom_and_crlf(tmp_path):
    text = (
        f"sparsity = 0.6\nactivation_bits = 4\n{STEM}kernel = [5, 2]\nstride = [2, 1]\n"
        "[[blocks]]\nchannels = 7\nstride = 3\n[[blocks]]\nchannels = 9\nseparable = false\n"
    )
    (tmp_path / "own.toml").write_text(text, encoding="utf-8-sig", newline="\r\n")
    architecture = load_architecture(tmp_path / "own.toml")
    assert (architecture.name, architecture.sparsity, architecture.activation_bits) == (
        "own",
        0.6,
        4,
    )
    assert [
        (layer.output, layer.fan_in) for layer in architecture.build_convolutions(Shape(20, 11, 2))
    ] == [
        ((10, 12, 4), 20),
        ((3, 4, 4), 9),
        ((3, 4, 7), 4),
        ((3, 4, 9), 63),
    ]


def test_layer_settings_override_architecture_settings(tmp_path):
    (tmp_path / "own.toml").write_text(
        f"activation_bits = 4\nsparsity = 0.6\n{STEM}weight_bits = 8\n"
        "[[blocks]]\nchannels = 7\nactivation_bits = [6, 3]\nsparsity = 0\n"
        "[dense]\nweight_bits = 5\n"
    )
    architecture = load_architecture(tmp_path / "own.toml")
    specs = *architecture.build_convolutions(Shape(9, 9, 1)), architecture.build_dense(3)
    assert [spec.precision for spec in specs] == [(8, 4, 0.6), (2, 6, 0), (2, 3, 0), (5, 8, 0.6)]


@pytest.mark.parametrize("separable", [False, True])
def test_shortcut_has_output_shape_for_any_size_kernel_and_stride(separable):
    for size, kernel, stride in itertools.product(range(1, 14), (1, 3, 5, 9), range(1, 6)):
        block = Block(2, (kernel, 3), (stride, 1), separable, residual=True)
        shape = Shape(size, 4, 2)
        specs = Architecture(name="own", blocks=(block,)).build_convolutions(shape)
        shapes = [shape, *(spec.output for spec in specs)]
        assert shapes[specs[-1].shortcut] == shapes[-1]
        assert any(spec.is_projection for spec in specs) == (shapes[-1] != shape)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "stem: expected a [stem] table, got no value"),
        ("[stem", "own.toml: Expected ']'"),
        (STEM + "kernal = 3", "unknown key 'kernal'"),
        (STEM + "distil = true", "unknown key 'distil' in [stem]"),
        (STEM + "weight_bits = 1", "weight_bits in [stem]: expected an integer from 2 to 8"),
        (STEM + "activation_bits = []", "activation_bits in [stem]"),
        (STEM + "sparsity = [0.5, 0.6]", "of which there are 1, got [0.5, 0.6]"),
        (STEM + "residual = true\nkernel = [3, 2]", "odd sizes in a residual block, got [3, 2]"),
        (STEM + "[dense]\nactivation_bits = 4", "unknown key 'activation_bits' in [dense]"),
        (STEM + "[dense]\nweight_bits = 9", "weight_bits in [dense]: expected an integer from 2"),
        (STEM + "kernel = 12\nweight_bits = 8", "fan-in of at most 129, got 144"),
        (STEM + "kernel = [3, 0]", "kernel in [stem]"),
        (STEM + "stride = 1.5", "stride in [stem]"),
        (STEM + "separable = 'no'", "true or false"),
        (STEM + "[blocks]\nchannels = 4", "[[blocks]]"),
        (STEM + "[[blocks]]\nchannels = true", "channels in block 1"),
        (STEM + "kernel = [3]", "or two as [rows, columns], got [3]"),
        (STEM + "kernel = [3, 3, 3]", "got [3, 3, 3]"),
        (STEM + "[[blocks]]", "channels in block 1: expected an integer from 1 to 4096, got no"),
        (STEM + "[[blocks]]\nchannels = 1\n" * 33, "at most 32 [[blocks]] tables, got 33"),
        ("blocks = [4]\n" + STEM, "[[blocks]] tables, got [4]"),
        ("stem = 4", "a [stem] table, got 4"),
        ("fade = nan\n" + STEM, "fade: expected a number from 0 to 1, got nan"),
        ("max_batch_size = 8\n" + STEM, "max_batch_size: expected an integer from 32 to 1024"),
        ("fade = true\n" + STEM, "got True"),
        ("mix = 1\n" + STEM, "mix: expected true or false, got 1"),
        ("sparsity = 45\n" + STEM, "from 0 to 0.95"),
        ("activation_bits = 16\n" + STEM, "from 1 to 8"),
        ("[stem]\nchannels = 4096\nkernel = 200", "at most 10,000,000 weights"),
        ("[stem]\nchannels = 1\nkernel = 200", "fan-in of at most 16,384, got 40,000"),
        (STEM, "resize the frames"),
    ],
)
def test_invalid_architecture_error_names_key(tmp_path, text, message):
    (tmp_path / "own.toml").write_text(text)
    side = 300 if text == STEM else 200
    with pytest.raises(TritflowError, match=re.escape(message)) as error:
        load_architecture(tmp_path / "own.toml").build_convolutions(Shape(side, side, 1))
    assert len(str(error.value).splitlines()) == 1


def test_each_invalid_key_gets_one_error_line(tmp_path):
    (tmp_path / "own.toml").write_text(f"sparsity = 0\nfade = 2\n{STEM}kernel = 0\nstrid = 2")
    with pytest.raises(TritflowError) as error:
        load_architecture(tmp_path / "own.toml")
    keys = re.findall(r"own.toml: (?:unknown key ')?(\w+)", str(error.value))
    assert keys == ["kernel", "strid", "fade"]


@pytest.mark.parametrize(("name", "max_luts"), [("accurate", 4500), ("compact", 1800)])
def test_preset_estimate_is_within_area_limit(name, max_luts):
    network = create_random_network(load_architecture(name), Shape(64, 64, 1), class_count=6)
    assert CompilerEstimator(cycles_per_frame=1024)(network).total <= max_luts
    weights = [layer.weights for layer in network.layers if hasattr(layer, "weights")]
    assert sum(each.size for each in weights) <= 16_000
    assert sum(map(np.count_nonzero, weights)) <= 6000  # The iCE40 UP5K's sequential engine.
