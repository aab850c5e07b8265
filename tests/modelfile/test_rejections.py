from dataclasses import replace

import numpy as np
import onnx
import pytest

from random_networks import create_edge_case_networks, create_tiny_network
from real_graph import OnnxFactory
from tritflow.modelfile import load_model, save_model, to_onnx
from tritflow_common.errors import TritflowError
from tritflow_hw.frames import trial_frames


def start_image():
    return OnnxFactory(2, 4, 4).quant(0.03)


def join_branches(op, kernel=1):
    graph = start_image()
    shortcut = graph.tensor
    return graph.add("Conv", graph.ternary(2, 2, kernel, kernel)).add(op, shortcut)


def create_repeated_squares():
    factory = start_image()
    factor = factory.node("Identity", 1.1)
    for _ in range(60):
        factor = factory.node("Mul", factor, factor)
    return factory.add("Mul", factor)


def create_huge_constant():
    factory = start_image()
    return factory.add("MatMul", factory.node("ConstantOfShape", [2**20, 2**20]))


def create_huge_broadcast():
    factory = start_image()
    return factory.add("MatMul", factory.node("Add", np.ones((50_000, 1)), np.ones(50_000)))


REJECTED = {
    r"Conv1.*weights: expected multiples.*8 bits or fewer": lambda: start_image().add(
        "Conv", np.random.default_rng(0).normal(size=(2, 2, 1, 1))
    ),
    r"Conv1.*within 255 steps": lambda: start_image().add(
        "Conv", np.reshape([1.0, 256], (1, 2, 1, 1))
    ),
    r"output 'Add2'.*unrelated scales.*one scale": lambda: join_branches("Add"),
    r"Mul2.*join only by Add": lambda: join_branches("Mul"),
    r"Add2.*expected equal shapes": lambda: join_branches("Add", kernel=4),
    r"Concat2.*equal rows and columns": lambda: (
        start_image().add("Slice", [0], [1], [2]).add("Concat", "Quant0", axis=2)
    ),
    r"MatMul3.*not quantised": lambda: start_image().add("Sigmoid").dense(32),
    r"HardSwish1.*not monotonic": lambda: start_image().add("HardSwish").quant().dense(32),
    r"PRelu1.*not monotonic": lambda: start_image().add("PRelu", -0.5).quant().dense(32),
    r"Quant2.*at most 1,024 levels": lambda: start_image().add("Tanh").quant(1e-4, bits=16),
    r"Resize1.*expected nearest": lambda: start_image().add(
        "Resize", "", [1.0, 1, 2, 2], mode="linear"
    ),
    r"Mystery1.*not supported": lambda: start_image().add("Mystery"),
    r"Conv0.*without a quantiser.*QuantIdentity": lambda: OnnxFactory(2, 4, 4).conv(2, 2, 1, 1),
    r"Quant0.*16 bits or fewer": lambda: OnnxFactory(4).quant(bits=17).dense(4),
    r"MatMul4.*not quantised.*QuantReLU": lambda: (
        start_image().conv(2, 2, 3, 3).add("Relu").dense(8)
    ),
    r"different scales.*one scale": lambda: (
        OnnxFactory(5, 1, 1)
        .quant()
        .conv(5, 5, 1, 1)
        .add("Mul", np.sqrt(np.arange(2, 7)).reshape(5, 1, 1))
        .dense(5)
    ),
    r"pads with zero.*zero point": lambda: (
        start_image().add("Add", 0.0123).conv(2, 2, 3, 3, pads=[1] * 4)
    ),
    r"pixel to pixel": lambda: (
        OnnxFactory(1, 40, 40).quant().conv(2, 1, 1, 1).add("Mul", np.arange(40.0)).dense(3200)
    ),
    r"across channels": lambda: start_image().conv(2, 2, 1, 1).add("ReduceMean", [1]),
    r"Softmax1.*only come last": lambda: start_image().add("Softmax").dense(32),
    r"expected constant, got reflect": lambda: start_image().add(
        "Pad", [0, 0, 1, 1] * 2, mode="reflect"
    ),
    r"rounding_mode.*got STOCHASTIC": lambda: OnnxFactory(4).quant(mode="STOCHASTIC").dense(4),
    r"division by zero": lambda: start_image().quant(0.0).dense(32),
    r"holds NaN": lambda: start_image().add("Conv", np.full((1, 2, 1, 1), np.nan)),
    r"infinite": lambda: start_image().add("Conv", np.full((1, 2, 1, 1), np.inf)),
    r"expected shape \(32, N\)": lambda: start_image().dense(31),
    r"'x' declares more than the limit": lambda: OnnxFactory(1, 2**31, 2**31).quant(),
    r"at most 16,384 channels": lambda: OnnxFactory(2**20, 2, 2).quant().conv(1, 1, 1, 1),
    r"feature map: expected at most": lambda: start_image().add("Pad", [0, 0, 2**20, 2**20] * 2),
    r"ConstantOfShape1.*limit": create_huge_constant,
    r"Add1.*limit": create_huge_broadcast,
    r"too many constants": create_repeated_squares,
}


@pytest.mark.parametrize("message", REJECTED)
def test_rejection_names_the_node_the_reason_and_the_fix(message, tmp_path):
    with pytest.raises(TritflowError, match=message):
        load_model(REJECTED[message]().save(tmp_path))


@pytest.mark.parametrize(
    ("content", "message"),
    [(None, "does not exist"), (b"", "is empty"), (b"x,y\n1,2\n", "not an ONNX")],
)
def test_non_model_file_is_rejected(content, message, tmp_path):
    if content is not None:
        (tmp_path / "m.onnx").write_bytes(content)
    with pytest.raises(TritflowError, match=message):
        load_model(tmp_path / "m.onnx")


def test_a_tensor_that_declares_more_than_it_holds(tmp_path):
    model = start_image().dense(32).model()
    model.graph.initializer[-1].dims[:] = [2**20, 2**20]
    onnx.save(model, tmp_path / "m.onnx")
    with pytest.raises(TritflowError, match="declares more than the limit"):
        load_model(tmp_path / "m.onnx")


@pytest.mark.parametrize("way", ["parent", "absolute", "link"])
def test_external_data_outside_the_directory_is_rejected(way, tmp_path):
    model, directory, outside = (
        start_image().dense(32).model(),
        tmp_path / "model",
        tmp_path / "weights",
    )
    tensor = model.graph.initializer[-1]
    outside.write_bytes(tensor.raw_data)
    directory.mkdir()
    (directory / "link").symlink_to(outside)
    location = {"parent": "../weights", "absolute": str(outside), "link": "link"}[way]
    onnx.external_data_helper.set_external_data(tensor, location)
    tensor.ClearField("raw_data")
    (directory / "m.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(TritflowError, match="outside the model's directory"):
        load_model(directory / "m.onnx")


def test_every_truncation_of_a_saved_model_is_rejected(tmp_path):
    save_model(
        replace(create_edge_case_networks()["one_byte"], classes=("a",)), tmp_path / "m.onnx"
    )
    content = (tmp_path / "m.onnx").read_bytes()
    for size in range(len(content)):
        (tmp_path / "m.onnx").write_bytes(content[:size])
        with pytest.raises(TritflowError):
            load_model(tmp_path / "m.onnx")


def create_varied_model():
    factory = OnnxFactory(2, 5, 5).add("Mul", 2.0).quant(0.03, 5.0).add("Pad", [0, 0, 1, 1] * 2)
    factory.conv(3, 2, 3, 3, strides=[2, 2], pads=[0] * 4, dilations=[1, 1], group=1).batch_norm(3)
    factory.add("Relu").quant(0.1, bits=3).add("MaxPool", kernel_shape=[2, 2])
    factory.add("ReduceMean", [2, 3]).add("Trunc", 0.025, 0.0, 5.0, 3.0).add("Reshape", [1, -1])
    weights = factory.node(
        "BipolarQuant", factory.rng.normal(size=(4, 3)), factory.node("Pow", 2.0, 0.5)
    )
    return factory.add("Gemm", factory.node("Transpose", weights, perm=[1, 0])).model()


def flip_bytes(model, rng):
    content = bytearray(model.SerializeToString())
    for position in rng.integers(len(content), size=rng.integers(1, 4)):
        content[position] = rng.integers(256)
    return bytes(content)


def change_structure(model, rng):
    def choose(choices):
        return choices[rng.integers(len(choices))]

    graph, numbers = model.graph, [0, 1, -1, 2, 3, 7, 2**16, 2**31, -(2**40)]
    node, tensor = choose(graph.node), choose(graph.initializer)
    match rng.integers(6):
        case 0:
            node.op_type = choose(
                [*(each.op_type for each in graph.node), "Expand", "Gather", "Where"]
            )
        case 1:
            node.input[rng.integers(len(node.input))] = choose(
                [tensor.name, choose(graph.node).output[0], ""]
            )
        case 2:
            del node.input[-1]
        case 3:
            key = choose(
                ["strides", "pads", "group", "axis", "perm", "dilations", "kernel_shape", "signed"]
            )
            value = choose([choose(numbers), [choose(numbers)] * rng.integers(1, 5), "text", 0.5])
            node.attribute.append(onnx.helper.make_attribute(key, value))
        case 4:
            array = onnx.numpy_helper.to_array(tensor)
            filled = np.full_like(
                array, choose([*numbers, 1e-45, 3e38] if array.dtype.kind == "f" else numbers)
            )
            changed = choose([filled, filled, array[None], array.ravel()[:0], array.astype(bool)])
            tensor.CopyFrom(onnx.numpy_helper.from_array(changed, tensor.name))
        case 5:
            choose(graph.input[0].type.tensor_type.shape.dim).dim_value = choose(numbers)
    return model.SerializeToString()


@pytest.mark.parametrize("corrupt", [flip_bytes, change_structure])
@pytest.mark.parametrize(
    "make", [create_varied_model, lambda: to_onnx(create_tiny_network())], ids=["other", "own"]
)
@pytest.mark.parametrize(
    "seeds", [range(100), pytest.param(range(100, 3000), marks=pytest.mark.slow)]
)
def test_corrupt_model_runs_or_is_rejected(corrupt, make, seeds, tmp_path):
    content, rejected_count = make().SerializeToString(), 0
    for seed in seeds:
        corrupted = corrupt(onnx.ModelProto.FromString(content), np.random.default_rng(seed))
        (tmp_path / "m.onnx").write_bytes(corrupted)
        try:
            network = load_model(tmp_path / "m.onnx")
        except TritflowError:
            rejected_count += 1
        else:
            assert network.run(trial_frames(network, 1)).shape == (1, network.output_count)
    assert 0 < rejected_count < len(seeds)
