"""Write a network as ONNX with its weights stored in half precision, and its settings beside it."""

from __future__ import annotations

import copy
import io
import json
from pathlib import Path

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from torch import Tensor, nn


def export_onnx(
    net: nn.Module,
    inputs: dict[str, Tensor],
    dynamic_axes: dict[str, dict[int, str]],
    settings: dict[str, object],
    path: Path,
) -> None:
    buffer = io.BytesIO()
    torch.onnx.export(
        copy.deepcopy(net).to("cpu", memory_format=torch.contiguous_format).eval(),
        tuple(inputs.values()),
        buffer,
        input_names=list(inputs),
        output_names=["output"],
        dynamic_axes=dynamic_axes,
        opset_version=17,
        dynamo=False,
        # Without constant folding the weights keep their names, which `load_onnx_weights` needs for fine-tuning.
        do_constant_folding=False,
    )
    model = onnx.load_from_string(buffer.getvalue())
    fold_batch_norms(model.graph)
    for weights in model.graph.initializer:
        values, name = numpy_helper.to_array(weights), weights.name
        if values.dtype == np.float32 and values.ndim == 4:
            weights.CopyFrom(numpy_helper.from_array(values.astype(np.float16), f"{name}.half"))
            model.graph.node.insert(0, helper.make_node("Cast", [weights.name], [name], to=onnx.TensorProto.FLOAT))
    onnx.checker.check_model(model)
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(model, path)
    path.with_suffix(".toml").write_text("".join(f"{key} = {json.dumps(value)}\n" for key, value in settings.items()))


def fold_batch_norms(graph: onnx.GraphProto) -> None:
    """Fold each batch norm into its convolution's weights, as constant nodes that a runtime evaluates once.

    tract would otherwise run it on every batch, at a third of TPRN's time.
    """
    convolutions = {node.output[0]: node for node in graph.node if node.op_type == "Conv" and len(node.input) == 2}
    norms = {node.input[0]: node for node in graph.node if node.op_type == "BatchNormalization"}
    graph.initializer.append(numpy_helper.from_array(np.array([-1, 1, 1, 1]), "by_filter"))
    nodes = []
    for node in graph.node:
        if node.output[0] in convolutions and node.output[0] in norms:
            continue
        if node.op_type != "BatchNormalization" or node.input[0] not in convolutions:
            nodes.append(node)
            continue
        convolution, (name, gain, bias, mean, variance) = convolutions[node.input[0]], node.input
        epsilon = next(attribute.f for attribute in node.attribute if attribute.name == "epsilon")
        graph.initializer.append(numpy_helper.from_array(np.array(epsilon, np.float32), f"{name}.epsilon"))
        for operation, inputs, output in [
            ("Add", [variance, f"{name}.epsilon"], "variance"),
            ("Sqrt", [f"{name}.variance"], "deviation"),
            ("Div", [gain, f"{name}.deviation"], "scale"),
            ("Reshape", [f"{name}.scale", "by_filter"], "scales"),
            ("Mul", [convolution.input[1], f"{name}.scales"], "weights"),
            ("Mul", [mean, f"{name}.scale"], "shift"),
            ("Sub", [bias, f"{name}.shift"], "bias"),
        ]:
            nodes.append(helper.make_node(operation, inputs, [f"{name}.{output}"]))
        folded = helper.make_node("Conv", [convolution.input[0], f"{name}.weights", f"{name}.bias"], node.output[:1])
        folded.attribute.extend(convolution.attribute)
        nodes.append(folded)
    nodes = [copy.deepcopy(node) for node in nodes]
    del graph.node[:]
    graph.node.extend(nodes)


def load_onnx_weights(net: nn.Module, path: Path) -> None:
    """Load the weights that `export_onnx` wrote to `path` into `net`."""
    graph = onnx.load(path).graph
    stored = {weights.name.removesuffix(".half"): numpy_helper.to_array(weights) for weights in graph.initializer}
    # Equal tensors are stored once.
    copies = [node for node in graph.node if node.op_type == "Identity" and node.input[0] in stored]
    stored |= {node.output[0]: stored[node.input[0]] for node in copies}
    state = net.state_dict()
    net.load_state_dict({name: torch.tensor(stored[name]) if state[name].ndim else state[name] for name in state})
