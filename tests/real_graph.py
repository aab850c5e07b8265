"""Small QONNX graphs, and what a graph means in real numbers, worked out independently.

The oracle runs qonnx's own quantiser functions and onnx's reference operators in float64.
"""

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun
from qonnx.custom_op.general.bipolar_quant import binary_quant
from qonnx.custom_op.general.intquant import int_quant
from qonnx.custom_op.general.trunc import trunc_v1, trunc_v2

from tritflow.modelfile import load_model
from tritflow.modelfile.tensors import convert_to_frames

DOMAIN = "qonnx.custom_op.general"


class OnnxFactory:
    """A chain of nodes. Operands that are not names become float32 or int64 constants."""

    def __init__(self, *dims, datatype=None, seed=0):
        self.dims, self.datatype, self.rng = dims, datatype, np.random.default_rng(seed)
        self.nodes, self.constants, self.tensor = [], [], "x"

    def node(self, op, *operands, domain="", **attributes):
        names = [each if isinstance(each, str) else self.constant(each) for each in operands]
        name = f"{op}{len(self.nodes)}"
        custom = op in ("Quant", "IntQuant", "BipolarQuant", "Trunc", "MultiThreshold")
        domain = DOMAIN if custom else domain
        self.nodes.append(helper.make_node(op, names, [name], name, domain=domain, **attributes))
        return name

    def constant(self, value):
        array = np.asarray(value)
        array = array.astype(np.float32) if array.dtype.kind == "f" else array
        self.constants.append(numpy_helper.from_array(array, f"c{len(self.constants)}"))
        return self.constants[-1].name

    def add(self, op, *operands, **attributes):
        self.tensor = self.node(op, self.tensor, *operands, **attributes)
        return self

    def quant(self, scale=1.0, zero=0.0, bits=8, signed=0, narrow=0, mode="ROUND", op="Quant"):
        attributes = {"signed": signed, "narrow": narrow, "rounding_mode": mode}
        return self.add(op, scale, zero, float(bits), **attributes)

    def ternary(self, *shape, scale=0.37):
        return self.rng.integers(-1, 2, shape) * scale

    def conv(self, *shape, **attributes):
        return self.add("Conv", self.ternary(*shape), self.rng.normal(size=shape[0]), **attributes)

    def batch_norm(self, channels, spread=1.0, **attributes):
        """The first channel's gamma is negative, and the second's is zero."""
        gamma, beta, mean = self.rng.normal(size=(3, channels))
        gamma[:2] = -abs(gamma[0]), 0
        variance = self.rng.uniform(0.5, 2, channels) * spread**2
        return self.add("BatchNormalization", gamma, beta, mean, variance, **attributes)

    def dense(self, inputs, outputs=4):
        return self.add("Flatten").add("MatMul", self.ternary(inputs, outputs))

    def model(self):
        frame = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, [1, *self.dims])
        output = helper.make_tensor_value_info(self.tensor, onnx.TensorProto.FLOAT, None)
        graph = helper.make_graph(self.nodes, "sketch", [frame], [output], self.constants)
        if self.datatype:
            annotation = graph.quantization_annotation.add(tensor_name="x")
            annotation.quant_parameter_tensor_names.add(key="finn_datatype", value=self.datatype)
        opsets = [helper.make_opsetid("", 18), helper.make_opsetid(DOMAIN, 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=8)

    def save(self, directory):
        onnx.save(self.model(), directory / "sketch.onnx")
        return directory / "sketch.onnx"


class Quant(OpRun):
    op_domain = DOMAIN

    def _run(self, x, scale, zero, bits, signed=1, narrow=1, rounding_mode="ROUND"):
        return (int_quant(x, scale, zero, bits, signed, narrow, rounding_mode),)


class IntQuant(Quant):
    pass


class BipolarQuant(OpRun):
    op_domain = DOMAIN

    def _run(self, x, scale):
        return (binary_quant(x, scale),)


class Trunc(OpRun):
    op_domain = DOMAIN

    def _run(self, x, scale, zero, bits, *rest, rounding_mode="FLOOR", signed=1, narrow=0):
        if len(rest) == 1:
            return (trunc_v1(x, scale, zero, bits, *rest, rounding_mode),)
        return (trunc_v2(x, scale, zero, bits, narrow, signed, *rest, rounding_mode),)


class BatchNormalization(OpRun):
    def _run(self, x, gamma, beta, mean, variance, epsilon=1e-5, **unused):
        root = np.sqrt(variance + np.float64(np.float32(epsilon)))
        return (np.moveaxis((np.moveaxis(x, 1, -1) - mean) / root * gamma + beta, -1, 1),)


def compute_real_outputs(model, tensors):
    """The graph's outputs, N x logits, for N input tensors. A last Softmax is left out."""
    wide = onnx.ModelProto()
    wide.CopyFrom(model)
    embedded = [attribute.t for node in wide.graph.node for attribute in node.attribute]
    for tensor in [*wide.graph.initializer, *embedded]:
        if tensor.data_type == onnx.TensorProto.FLOAT:
            array = numpy_helper.to_array(tensor).astype(np.float64)
            tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))
    for node in wide.graph.node:
        if node.domain:
            node.domain = DOMAIN
        if node.op_type == "Softmax":
            node.CopyFrom(helper.make_node("Identity", node.input, node.output))
    wide.opset_import.append(helper.make_opsetid(DOMAIN, 1))
    operators = [Quant, IntQuant, BipolarQuant, Trunc, BatchNormalization]
    evaluator, name = ReferenceEvaluator(wide, new_ops=operators), wide.graph.input[0].name
    feeds = ({name: tensor[None].astype(np.float64)} for tensor in tensors)
    return np.stack([evaluator.run(None, feed)[0].ravel() for feed in feeds])


def compute_network_outputs(network, tensors):
    frames = convert_to_frames(tensors, network, tensors.shape[1:])
    return network.real_logits(network.run(network.quantise(frames)))


def assert_imports_exactly(path, tensors):
    network, expected = load_model(path), compute_real_outputs(onnx.load(path), tensors)
    assert len(np.unique(expected.round(9), axis=0)) > 1, "the outputs do not depend on the input"
    np.testing.assert_allclose(
        compute_network_outputs(network, tensors), expected, rtol=1e-9, atol=1e-9
    )
    return network
