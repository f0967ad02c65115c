"""A small builder of ONNX graphs. Values are names; equal nodes are made once, and unused ones are dropped."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import DTypeLike
from onnx import helper, numpy_helper

from .weights import WEIGHTS_FILE, Shape, Weights

CONTRIB = "com.microsoft"
# Attention with nonpad_kv_seqlen arrives in opset 24, and has no CUDA kernel in 25.
OPSET = 24

Dimensions = Sequence[int | str | None] | None


@dataclass(frozen=True)
class Graph:
    """A graph that is ready to load."""

    model: bytes
    folder: Path  # holds the weights that it points to
    inputs: list[str]
    shapes_on_cpu: bool = False  # whether shape arithmetic may run on the CPU beside a GPU
    is_half: bool = False


def element_type(dtype: DTypeLike) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def _names_read(node: onnx.NodeProto) -> Iterator[str]:
    yield from node.input
    for attribute in node.attribute:
        for inner in attribute.g.node:
            yield from _names_read(inner)


class Builder:
    def __init__(self, weights: Weights, dtype: DTypeLike = np.float32, opset: int = OPSET) -> None:
        self.weights = weights
        self.dtype = np.dtype(dtype)
        self.opset = opset
        self.nodes: list[onnx.NodeProto] = []
        self.initializers: dict[str, onnx.TensorProto] = {}
        self.inputs: dict[str, onnx.ValueInfoProto] = {}
        self._made: dict[object, str] = {}

    def input(self, name: str, dtype: DTypeLike, shape: Dimensions, default: np.ndarray | None = None) -> str:
        self.inputs[name] = helper.make_tensor_value_info(name, element_type(dtype), shape)
        if default is not None:
            self.initializers[name] = numpy_helper.from_array(default, name)
        return name

    def constant(self, value: Any, dtype: DTypeLike = np.int64) -> str:
        array = np.asarray(value, dtype)
        name = self._made.setdefault((array.dtype, array.shape, array.tobytes()), f"constant_{len(self._made)}")
        if name not in self.initializers:
            self.initializers[name] = numpy_helper.from_array(array, name)
        return name

    def stored(self, name: str, shape: Shape) -> str:
        """A tensor of the weights file, in the type that it has there."""
        if name not in self.initializers:
            entry = self.weights.locate(name, shape)
            tensor = onnx.TensorProto(name=name, data_type=element_type(entry.dtype), dims=entry.shape)
            tensor.data_location = onnx.TensorProto.EXTERNAL
            for key, value in ("location", WEIGHTS_FILE), ("offset", entry.offset), ("length", entry.size):
                tensor.external_data.add(key=key, value=str(value))
            self.initializers[name] = tensor
        return name

    def weight(self, name: str, *shape: int, dtype: DTypeLike | None = None) -> str:
        """A tensor of the weights file, in the graph's type. ONNX Runtime folds the cast as it loads."""
        return self.cast(self.stored(name, shape), self.weights.index[name].dtype, dtype or self.dtype)

    def rows(self, name: str, shape: Shape, numbers: str) -> str:
        """Rows of a table, in fp32. The table itself stays as it is stored."""
        return self.cast(
            self.op("Gather", self.stored(name, shape), numbers), self.weights.index[name].dtype, np.float32
        )

    def cast(self, value: str, source: DTypeLike, target: DTypeLike) -> str:
        return value if np.dtype(source) == np.dtype(target) else self.op("Cast", value, to=element_type(target))

    def op(self, kind: str, *inputs: str, domain: str = "", **attributes: Any) -> str:
        key = (kind, inputs, repr(attributes))
        if key not in self._made:
            name = self._made[key] = f"{kind}_{len(self._made)}"
            self.nodes.append(helper.make_node(kind, inputs, [name], name=name, domain=domain, **attributes))
        return self._made[key]

    def reshape(self, value: str, *shape: int) -> str:
        return self.op("Reshape", value, self.constant(shape))

    def concat(self, values: Sequence[str], axis: int) -> str:
        return values[0] if len(values) == 1 else self.op("Concat", *values, axis=axis)

    def model(self, outputs: Mapping[str, tuple[str, Dimensions]], dtype: DTypeLike | None = None) -> onnx.ModelProto:
        """The model that gives `outputs` (name: value and shape), with only the nodes and inputs that they need."""
        needed = {value for value, _ in outputs.values()}
        nodes = []
        for node in reversed(self.nodes):
            if needed.intersection(node.output):
                nodes.append(node)
                needed.update(_names_read(node))
        nodes.reverse()
        nodes += [helper.make_node("Identity", [value], [name]) for name, (value, _) in outputs.items()]
        output_type = element_type(dtype or self.dtype)
        graph = helper.make_graph(
            nodes,
            "groundvec",
            [info for name, info in self.inputs.items() if name in needed],
            [helper.make_tensor_value_info(name, output_type, shape) for name, (_, shape) in outputs.items()],
            [tensor for name, tensor in self.initializers.items() if name in needed],
        )
        opsets = [helper.make_opsetid("", self.opset)]
        opsets += [helper.make_opsetid(domain, 1) for domain in {node.domain for node in nodes} - {""}]
        return helper.make_model(graph, opset_imports=opsets, ir_version=11, producer_name="groundvec")

    def graph(self, outputs: Mapping[str, str], dtype: DTypeLike | None = None, shapes_on_cpu: bool = False) -> Graph:
        model = self.model({name: (value, None) for name, value in outputs.items()}, dtype)
        inputs = [info.name for info in model.graph.input]
        return Graph(model.SerializeToString(), self.weights.folder, inputs, shapes_on_cpu, self.dtype == np.float16)
