from dataclasses import replace

import numpy as np
import pytest

from random_graphs import GraphFactory, create_random_graph
from random_networks import SAME_3X3, requantiser
from tritflow_common.errors import TritflowError
from tritflow_hw.frames import trial_frames
from tritflow_ir import ops, passes
from tritflow_ir.activations import Requantiser
from tritflow_ir.graph import Node


def optimise(network):
    optimised = replace(network, nodes=passes.optimise_graph(network.nodes, network.input_type))
    frames = trial_frames(network, 8)
    np.testing.assert_array_equal(optimised.run(frames), network.run(frames))
    return optimised


def add_activation(factory, tensor):
    return factory.add_node(ops.MaxPool, [tensor], requantiser(), window=ops.POINTWISE)


@pytest.mark.parametrize("seed", range(20))
def test_passes_keep_the_logits(seed):
    optimise(create_random_graph(seed))


@pytest.mark.parametrize("is_shared", [False, True])
def test_activation_fuses_only_into_an_unshared_layer(is_shared):
    factory = GraphFactory(0, (4, 4, 2))
    convolved = factory.add_conv(0, 2, SAME_3X3)
    factory.add_sum([add_activation(factory, convolved), convolved if is_shared else 0])
    assert len(optimise(factory.build_network()).layers) == 2 + is_shared


def test_duplicate_nodes_merge():
    factory = GraphFactory(0, (4, 4, 2))
    factory.add_sum([factory.add_node(ops.SumPool, [0], window=SAME_3X3) for _ in range(2)])
    assert [node.inputs for node in optimise(factory.build_network()).nodes] == [(0,), (1, 1)]


@pytest.mark.parametrize("bias", [0, 1])
def test_padding_fuses_unless_it_has_a_bias(bias):
    factory = GraphFactory(0, (4, 4, 2))
    copy = {"weights": np.ones((2, 1, 1, 1), int), "bias": np.full(2, bias), "pad_value": 7}
    padded = factory.add_conv(0, 0, ops.Window((1, 1), padding=(1, 0, 2, 1)), **copy)
    factory.add_conv(padded, 3, ops.Window((3, 3), (2, 2)))
    assert len(optimise(factory.build_network()).layers) == 1 + bias


def test_offsets_that_are_multiples_move_into_the_bias():
    factory = GraphFactory(0, (4, 4, 2))
    activation = Requantiser(np.array([3, 3]), np.array([4, 4]), np.array([-30, 31]))
    factory.add_conv(0, 2, SAME_3X3, lambda rng, samples: activation, bias=np.array([5, 5]))
    [layer] = optimise(factory.build_network()).layers
    assert (layer.bias.tolist(), layer.activation.offset.tolist()) == ([-5, 5], [0, 31])


@pytest.mark.parametrize(
    ("inputs", "message"),
    [((1, 2), "expected tensors 0 to 1"), ((0, 1), "operand shape"), ((0, 0), "no layer reads")],
)
def test_network_rejects_invalid_connections(inputs, message):
    factory = GraphFactory(0, (4, 4, 2))
    factory.add_conv(0, 3, SAME_3X3)
    join = Node(ops.Add(name="join", multipliers=np.ones((2, 2), int)), inputs)
    with pytest.raises(TritflowError, match=message):
        replace(factory.build_network(), nodes=(*factory.nodes, join))
