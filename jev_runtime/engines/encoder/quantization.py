"""Has an ONNX model multiply by its weights in whole numbers.

ONNX Runtime's own dynamic quantization has one scale for a whole batch, so a text's vector would
depend on the rest of its batch. Here each token has its own.
"""

from collections.abc import Collection
from typing import Any

import numpy as np
import onnx
from onnx.helper import make_node, make_opsetid, make_tensor_value_info
from onnx.numpy_helper import from_array, to_array

from jev_runtime.engines.encoder.top import PREFIX, SCALE, WHOLE
from jev_runtime.engines.int8 import INPUT_STEPS, quantized

DOMAIN = "com.microsoft"


def quantize(model: onnx.ModelProto) -> None:
    graph = model.graph
    weights = {tensor.name: tensor for tensor in graph.initializer}
    added: dict[str, Any] = {
        "q.zero": np.uint8(128),
        "q.step": np.float32(1 / INPUT_STEPS),
    }
    nodes, inputs = [], set[str]()
    for node in graph.node:
        if node.op_type == "Gather" and _is_table(weights.get(table := node.input[0])):
            added[f"{table}.half"] = to_array(weights[table]).astype(np.float16)
            found = f"{node.output[0]}.half"
            nodes.append(make_node("Cast", [found], node.output, to=onnx.TensorProto.FLOAT))
            node.input[0], node.output[0] = f"{table}.half", found
            nodes.insert(-1, node)
            continue
        if node.op_type != "MatMul" or node.input[1] not in weights:
            nodes.append(node)
            continue
        x, w = node.input
        added[w + WHOLE], scale = quantized(to_array(weights[w]))
        added[w + SCALE] = scale / INPUT_STEPS
        if x not in inputs:
            inputs.add(x)
            nodes += _by_token(x)
        parts = [f"{x}.whole", w + WHOLE, f"{x}.peak", w + SCALE, "q.zero"]
        nodes.append(make_node("MatMulIntegerToFloat", parts, node.output, domain=DOMAIN))

    used = {name for node in nodes for name in node.input}
    for name in weights.keys() - used:
        graph.initializer.remove(weights[name])
    graph.initializer.extend(from_array(np.asarray(array), name) for name, array in added.items())
    del graph.node[:]
    graph.node.extend(nodes)
    model.opset_import.append(make_opsetid(DOMAIN, 1))


def quantize_top(model: onnx.ModelProto, tuned: Collection[str]) -> None:
    """The `tuned` weights become inputs, as `as_inputs` names them, so one graph runs any top."""
    graph = model.graph
    weights = {tensor.name: tensor for tensor in graph.initializer}
    for node in list(graph.node):
        if node.op_type == "Transpose" and (name := node.input[0]) in weights:
            weights[name].CopyFrom(from_array(to_array(weights[name]).T, name))
            graph.node.remove(node)
            for user in graph.node:
                user.input[:] = [name if i == node.output[0] else i for i in user.input]
    quantize(model)
    del graph.input[1:]
    for tensor in list(graph.initializer):
        own = tensor.name.removeprefix(PREFIX)
        if own in tuned or own.rpartition(".")[0] in tuned:
            graph.initializer.remove(tensor)
            graph.input.append(make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims))


def _is_table(tensor: Any) -> bool:
    """The words' vectors are most of a multilingual model, and 16 bits hold them well enough."""
    return tensor is not None and tensor.data_type == onnx.TensorProto.FLOAT


def _by_token(x: str) -> list[onnx.NodeProto]:
    return [
        make_node("Abs", [x], [f"{x}.size"]),
        make_node("ReduceMax", [f"{x}.size"], [f"{x}.peak"], axes=[-1]),
        make_node("Div", [x, f"{x}.peak"], [f"{x}.scaled"]),
        make_node("QuantizeLinear", [f"{x}.scaled", "q.step", "q.zero"], [f"{x}.whole"]),
    ]
