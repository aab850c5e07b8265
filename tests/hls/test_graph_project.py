"""Projects for graphs with branches and wide weights. Each costs a g++ run."""

import numpy as np
import pytest

from random_graphs import SIGNED_WORDS, GraphFactory, create_random_graph
from random_networks import SAME_3X3, requantiser, thresholds
from stream_traces import add_stream_tracing, has_deadlock, read_fifo_depths, split_trace
from tritflow.api.hls import to_hls4ml
from tritflow.api.hls4ml_graph import from_hls4ml
from tritflow.modelfile import load_model
from tritflow_hw.frames import trial_frames
from tritflow_hw.hls.fifos import MAX_PIPELINE_DEPTH
from tritflow_hw.hls.project import open_c_simulation, write_project
from tritflow_hw.target.board import load_board
from tritflow_ir import ops
from tritflow_ir.ops import POINTWISE, Window


def create_all_operations_graph():
    """The output is a feature map that includes each join's result, so it hides no error."""
    factory, narrow = GraphFactory(0, (60, 48, 2), SIGNED_WORDS), requantiser(general=True)
    extreme = np.array([[255, -255], [-255, 1]]).reshape(2, 1, 1, 2)
    stem = factory.add_conv(0, 2, POINTWISE, weights=extreme)
    branch = factory.add_conv(0, 2, Window((5, 3), padding=(0, 1, 4, 1)), bits=8, pad_value=-9)
    multipliers = np.array([[2**32 + 1, -3], [-(2**30) - 5, 2**29], [1, 2**40]])
    total = factory.add_node(ops.Add, [stem, branch, 0], thresholds(15), multipliers=multipliers)

    half = factory.add_conv(total, 0, Window((3, 3), (2, 2), (1, 1, 1, 1)), narrow, bits=4)
    half = factory.add_conv(half, 2, SAME_3X3, narrow, bits=3)
    upsampled = factory.add_node(ops.Upsample, [half], block=(2, 2))
    pooled = factory.add_node(ops.SumPool, [total], window=Window((2, 3), (2, 3)))
    two_bits = factory.rng.integers(-2, 2, (6, 1, 1, 2))
    deep = factory.add_conv(pooled, 6, POINTWISE, weights=two_bits)
    shuffled = factory.add_node(ops.DepthToSpace, [deep], narrow, block=(2, 3))
    factors = factory.rng.integers(1, 10, (60, 48))
    scaled = factory.add_node(ops.PixelMultiply, [total], factors=factors, zero_point=5)
    factory.add_node(ops.Concat, [total, upsampled, shuffled, scaled, total])
    return factory.build_network(channels_first_output=True)


def create_dense_branches_graph():
    """Joins of flat streams, of streams too wide for one beat, and of a branch with no delay."""
    factory, narrow = GraphFactory(0, (5, 6, 2)), requantiser(general=True)
    hidden = factory.add_dense(0, 3, narrow, bits=8)
    wide = factory.add_dense(hidden, 300, bits=8)
    total = factory.add_sum([wide, factory.add_dense(hidden, 300, bits=5), wide], narrow)
    pooled = factory.add_node(ops.MaxPool, [0], window=Window((5, 6)))
    mixed = factory.add_sum([factory.add_dense(total, 2, narrow), pooled], max_multiplier=4)
    joined = factory.add_node(ops.Concat, [mixed, *[hidden] * 8])
    factory.add_node(ops.Concat, [0, factory.add_node(ops.Upsample, [joined], block=(5, 6))])
    return factory.build_network()


def create_wide_accumulator_graph():
    """Each layer's accumulators exceed one stream element, but its activations do not."""
    factory, narrow = GraphFactory(0, (3, 2, 2), SIGNED_WORDS), requantiser(general=True)
    stem = factory.add_conv(0, 180, POINTWISE, requantiser(16, general=True), bits=8)
    branch = factory.add_conv(stem, 0, SAME_3X3, narrow, bits=8)
    factory.add_sum([stem, branch], thresholds(15), max_multiplier=2**20)
    return factory.build_network()


def check_project(network, directory, capfd, frame_count=12):
    """Compare the logits, and replay a frame with the project's FIFO depths. Return the trace."""
    write_project(network, directory, load_board("pynq-z2"))
    add_stream_tracing(directory)
    frames = trial_frames(network, frame_count)
    with open_c_simulation(directory, network) as run_frames:
        logits = list(run_frames(frames[:1]))
        layers = split_trace(directory, capfd.readouterr().out)
        logits += run_frames(frames[1:])
    assert "WARNING" not in capfd.readouterr().out
    np.testing.assert_array_equal(logits, network.run(frames))
    for pipeline_depth in 0, 3, MAX_PIPELINE_DEPTH:
        assert not has_deadlock(layers, read_fifo_depths(directory), pipeline_depth=pipeline_depth)
    return layers


def test_every_operation_is_exact_and_skip_fifos_do_not_deadlock(tmp_path, capfd):
    network = create_all_operations_graph()
    assert max(trace.accumulator_bounds.high.max() for trace in network.traces) > 2**56
    layers, depths = check_project(network, tmp_path, capfd, 4), read_fifo_depths(tmp_path)
    deepest = max(depths, key=depths.get)
    assert depths[deepest] < 60 * 48, "a FIFO that holds a whole frame would test no sizing"
    too_shallow = depths | {deepest: depths[deepest] // 2}
    assert has_deadlock(layers, too_shallow, pipeline_depth=MAX_PIPELINE_DEPTH)
    assert has_deadlock(layers, dict.fromkeys(depths, 16), pipeline_depth=0)


def test_wide_accumulators_are_split_into_channel_groups():
    network = create_wide_accumulator_graph()
    model, frames = to_hls4ml(network), trial_frames(network, 12)
    types = [layer.get_output_variable().type for layer in model.get_layers()]
    assert max(each.n_elem * each.precision.width for each in types) <= 4096
    assert sum(layer.get_attr("function") == "concatenate" for layer in model.get_layers()) == 3
    assert np.array_equal(from_hls4ml(model).run(frames), network.run(frames))


@pytest.mark.slow
def test_channel_groups_are_exact(tmp_path, capfd):
    check_project(create_wide_accumulator_graph(), tmp_path, capfd)


@pytest.mark.slow
def test_dense_branches_are_exact(tmp_path, capfd):
    check_project(create_dense_branches_graph(), tmp_path, capfd)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(12))
def test_random_graph_is_exact_and_does_not_deadlock(seed, tmp_path, capfd):
    check_project(create_random_graph(seed, max_side=40 if seed % 2 else 8), tmp_path, capfd, 6)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["kwsmlp_w3a3", "radioml_vgg10_w8a8", "resnet8_a4w4b32"])
def test_zoo_graph_is_exact_and_does_not_deadlock(name, shared, tmp_path, capfd):
    check_project(load_model(shared / f"models/zoo/{name}.onnx"), tmp_path, capfd, 2)
