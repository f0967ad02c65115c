"""Linear maps, norms and activations on values shaped (rows, width), in each form that a device wants."""

from collections.abc import Callable

import numpy as np

from .builder import CONTRIB, Builder

ROTATED = 64  # channels that int8 may mix with each other, to spread an outlier over them
ACTIVATIONS: dict[str, Callable[[Builder, str], str]] = {
    "gelu": lambda g, x: g.op("Gelu", x),
    "gelu_new": lambda g, x: g.op("Gelu", x, approximate="tanh"),
    "gelu_pytorch_tanh": lambda g, x: g.op("Gelu", x, approximate="tanh"),
    "gelu_fast": lambda g, x: g.op("Gelu", x, approximate="tanh"),
    "quick_gelu": lambda g, x: g.op("Mul", x, g.op("Sigmoid", g.op("Mul", x, g.constant(1.702, g.dtype)))),
    "relu": lambda g, x: g.op("Relu", x),
    "swish": lambda g, x: g.op("Mul", x, g.op("Sigmoid", x)),
    "silu": lambda g, x: g.op("Mul", x, g.op("Sigmoid", x)),
}


class Layers:
    """Standard operators. They are also the fastest form on a CPU in fp32."""

    def __init__(self, builder: Builder, epsilon: float) -> None:
        self.g = builder
        self.epsilon = epsilon
        self.linear_inputs: list[tuple[str, str]] = []  # (weight group, value), for calibration

    def bias(self, group: str, width: int) -> str:
        return self.g.weight(f"{group}.bias", width)

    def product(self, x: str, group: str, out: int, into: int) -> str:
        """x·Wᵀ, for a matrix W of shape (out, into)."""
        return self.g.op("Gemm", x, self.g.weight(f"{group}.weight", out, into), transB=1)

    def linear(self, x: str, group: str, out: int, into: int, biased: bool = True) -> str:
        self.linear_inputs.append((group, x))
        if not biased:
            return self.product(x, group, out, into)
        return self.g.op("Gemm", x, self.g.weight(f"{group}.weight", out, into), self.bias(group, out), transB=1)

    def norm(self, x: str, group: str, width: int) -> str:
        scale = self.g.weight(f"{group}.weight", width)
        return self.g.op("LayerNormalization", x, scale, self.bias(group, width), axis=-1, epsilon=self.epsilon)

    def activated(self, x: str, group: str, out: int, into: int, activation: str) -> str:
        return ACTIVATIONS[activation](self.g, self.linear(x, group, out, into))

    def residual(self, skip: str, x: str, dense: str, norm: str, out: int, into: int) -> str:
        """LayerNorm(skip + dense(x))."""
        return self.norm(self.g.op("Add", self.linear(x, dense, out, into), skip), norm, out)


class FusedLayers(Layers):
    """Adds biases inside the next kernel, which saves a pass over memory each time."""

    def activated(self, x: str, group: str, out: int, into: int, activation: str) -> str:
        if activation != "gelu":
            return super().activated(x, group, out, into, activation)
        return self.g.op("BiasGelu", self.product(x, group, out, into), self.bias(group, out), domain=CONTRIB)

    def residual(self, skip: str, x: str, dense: str, norm: str, out: int, into: int) -> str:
        parameters = self.g.weight(f"{norm}.weight", out), self.bias(norm, out), self.bias(dense, out)
        inputs = self.product(x, dense, out, into), skip, *parameters
        return self.g.op("SkipLayerNormalization", *inputs, domain=CONTRIB, epsilon=self.epsilon)


def smoothing_group(group: str) -> str:
    """Maps that read one input share its scaling, so that it is quantised once."""
    if group.endswith(".gate"):
        return group.removesuffix("gate") + "up"
    for part in "query", "key", "value":
        if group.endswith(part):
            return group.removesuffix(part) + "projections"
    return group


class Int8Layers(Layers):
    """8-bit products with a scale per row, so that no token's result depends on its batch."""

    def product(self, x: str, group: str, out: int, into: int) -> str:
        g = self.g
        x = g.op("Mul", x, g.weight(f"{smoothing_group(group)}.smoothing", into))
        if f"{smoothing_group(group)}.rotation" in g.weights.index:
            x = g.reshape(
                g.op("MatMul", g.reshape(x, -1, ROTATED), g.weight(f"{smoothing_group(group)}.rotation")), -1, into
            )
        peak = g.op("ReduceMax", g.op("Abs", x), g.constant([1]))
        step = g.op("Mul", g.op("Max", peak, g.constant(1e-20, np.float32)), g.constant(1 / 127, np.float32))
        one, zero_point = g.constant(1, np.float32), g.constant(128, np.uint8)
        steps = g.reshape(step, -1)
        levels = g.op("QuantizeLinear", x, steps, g.op("Expand", zero_point, g.op("Shape", steps)), axis=0)
        matrix, scales = g.stored(f"{group}.levels", (into, out)), g.weight(f"{group}.scales", out)
        product = g.op("MatMulIntegerToFloat", levels, matrix, one, scales, zero_point, domain=CONTRIB)
        return g.op("Mul", product, step)

    def linear(self, x: str, group: str, out: int, into: int, biased: bool = True) -> str:
        if f"{group}.weight" in self.g.weights.index:  # the calibration kept it whole
            return Layers(self.g, self.epsilon).linear(x, group, out, into, biased)
        product = self.product(x, group, out, into)
        return self.g.op("Add", product, self.bias(group, out)) if biased else product
