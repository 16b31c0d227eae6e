"""Runs a float32 ONNX model with one input on gradops: `python run_onnx.py model.onnx 1 3 224 224`.

It works as an inference stack in C would. It fuses what surrounds each convolution into a prepared
layer. For each shape of input it then lists the calls once, with their channels-last buffers, and a
run only repeats that list.
"""

import argparse
import math
import timeit
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import onnx
from numpy import ndarray as Array
from onnx.reference import ReferenceEvaluator

import gradops


class Node:
    def __init__(self, proto: onnx.NodeProto) -> None:
        self.proto, self.inputs, self.output = proto, list(proto.input), proto.output[0]
        self.kind = f"{proto.domain}.{proto.op_type}" if proto.domain else proto.op_type
        values = {x.name: onnx.helper.get_attribute_value(x) for x in proto.attribute}
        self.options = {name: x.decode() if type(x) is bytes else x for name, x in values.items()}
        self.get = self.options.get
        self.last_reads: set[str] = set()  # the inputs that no later node needs
        self.ending: dict[str, Any] = {}  # a convolution's clip or activation
        self.layer: gradops.PreparedConv | None = None

    def refuse(self, what: str, condition: Any) -> None:
        if condition:
            raise NotImplementedError(f"the {self.kind} that gives {self.output} has {what}")

    def evaluate(self, values: dict[str, Array], opset: int) -> Array:
        """For constants and shapes, whose arithmetic is done before any run."""
        evaluator = ReferenceEvaluator(self.proto, opsets={"": opset})
        return evaluator.run(None, {name: values[name] for name in self.inputs if name})[0]


class Program:
    """The calls for one shape of input. A buffer is used again once no living value lies in it."""

    def __init__(self, constants: dict[str, Array]) -> None:
        self.values, self.workspace = dict(constants), np.empty(0, np.uint8)
        self.calls: list[Callable[[], Any]] = []
        self.buffers: list[Array] = []

    def new(self, shape: tuple[int, ...], channels_last: bool = True) -> Array:
        size, busy = 4 * math.prod(shape) + 64, {id(x.base) for x in self.values.values()}
        if not (free := [x for x in self.buffers if x.size >= size and id(x) not in busy]):
            free = [np.zeros(max(size, 8 << 20), np.uint8)]  # so large, it gets huge pages
            self.buffers += free
        memory = min(free, key=len)
        array = np.ndarray(shape, np.float32, memory, -memory.ctypes.data % 64)
        if channels_last and array.ndim > 2:
            return np.moveaxis(array.reshape(shape[0], *shape[2:], shape[1]), -1, 1)
        return array

    def call(self, function: Callable[..., Any], *inputs: Any, out: Any, **options: Any) -> Any:
        self.calls.append(partial(function, *inputs, out=out, **options))
        return out

    def reuse(self, node: Node, x: Array, shape: tuple[int, ...]) -> Array:
        """Returns x if a result of this shape may overwrite it, and else a new array."""
        holders = {name for name, value in self.values.items() if value.base is x.base}
        is_free = any(x.base is buffer for buffer in self.buffers) and holders <= node.last_reads
        return x if is_free and x.shape == shape else self.new(shape)


def windows(node: Node, axes: int) -> dict[str, Any]:
    mode = node.get("auto_pad", "NOTSET")
    is_same = (node.kind, mode) == ("Conv", "SAME_UPPER")
    node.refuse(f"auto_pad {mode}", "SAME" in mode and not is_same)
    pads = np.reshape(node.get("pads", [0] * 2 * axes), (2, -1)).T.tolist()
    steps = {"stride": node.get("strides", 1), "dilation": node.get("dilations", 1)}
    return {**steps, "padding": "same" if is_same else pads}


def conv(p: Program, node: Node, x: Array, w: Array, b: Any = None, added: Any = None) -> Array:
    node.refuse("weights that are no constants", any(w.base is buffer for buffer in p.buffers))
    geometry = windows(node, w.ndim - 2)
    plan = gradops.ConvPlan(x.shape, len(w), w.shape[2:], groups=node.get("group", 1), **geometry)
    layer = node.layer = node.layer or plan.prepare(w, b, algorithm="auto", **node.ending)
    if p.workspace.size < (size := layer.workspace_size(input_shape=x.shape)):
        p.workspace = np.empty(size, np.uint8)
    shape, adds = plan.output_shape, added is not None
    node.refuse("a larger residual", np.broadcast_shapes(shape, np.shape(added)) != shape)
    out = p.reuse(node, added, shape) if adds and added.base is not x.base else p.new(shape)
    if adds and out is not added:
        p.call(np.positive, added, out=out)
    p.calls.append(lambda: layer(x, out=out, accumulate=adds, workspace=p.workspace))
    return out


def conv_transpose(p: Program, node: Node, *arrays: Array) -> Array:
    node.refuse("an output_shape", node.get("output_shape"))
    options = windows(node, arrays[0].ndim - 2)
    options |= {"groups": node.get("group", 1), "output_padding": node.get("output_padding", 0)}
    out = p.new(gradops.conv_transpose(*arrays, **options).shape)
    return p.call(gradops.conv_transpose, *arrays, out=out, **options)


def gemm(p: Program, node: Node, x: Array, w: Array, b: Any = None) -> Array:
    node.refuse("transA", node.get("transA"))
    w = node.get("alpha", 1) * (w if node.get("transB") else w.T)
    b = None if b is None else np.broadcast_to(node.get("beta", 1) * b, (1, len(w)))[0]
    return conv(p, node, x[..., None], w[..., None], b)[..., 0]


def pool(p: Program, node: Node, x: Array) -> Array:
    options = windows(node, x.ndim - 2) | {"ceil_mode": bool(node.get("ceil_mode"))}
    low, high = zip(*options.pop("padding"), strict=True)
    node.refuse("uneven pads", low != high)
    if node.kind == "MaxPool":
        function, options["return_indices"] = getattr(gradops, f"max_pool{x.ndim - 2}d"), False
    else:
        node.refuse("dilations", np.max(options.pop("dilation")) > 1)
        function = getattr(gradops, f"avg_pool{x.ndim - 2}d")
        options["count_include_pad"] = bool(node.get("count_include_pad"))
    run = partial(function, x, node.get("kernel_shape"), padding=low, **options)
    return p.call(run, out=p.new(run().shape))


def mean(p: Program, node: Node, x: Array, axes: Any = None) -> Array:
    spatial = list(range(2, x.ndim))
    axes = spatial if node.kind == "GlobalAveragePool" else node.get("axes", axes)
    node.refuse(
        "other axes than the spatial", axes is None or sorted(np.mod(axes, x.ndim)) != spatial
    )
    ones = (1,) * len(spatial)
    out = p.call(gradops.resize, x, ones, "area", out=p.new(x.shape[:2] + ones))
    return out if node.get("keepdims", 1) else out.reshape(x.shape[:2])


def resize(p: Program, node: Node, x: Array, _: Any, scales: Any, sizes: Any = None) -> Array:
    sizes = x.shape * scales if sizes is None else sizes
    way = node.get("coordinate_transformation_mode", "half_pixel")
    mode = node.get("mode", "nearest")
    if mode == "nearest":
        way += " " + node.get("nearest_mode", "round_prefer_floor")
    ways = ["asymmetric floor", "half_pixel", "pytorch_half_pixel", "align_corners"]
    node.refuse(
        f"the mode {mode} {way}", way not in ways or mode == "cubic" or node.get("antialias")
    )
    node.refuse(f"the sizes {sizes}", any(sizes % 1) or tuple(sizes[:2]) != x.shape[:2])
    out, aligns = p.new(tuple(map(int, sizes))), way == "align_corners"
    return p.call(gradops.resize, x, out.shape[2:], mode, align_corners=aligns, out=out)


def pad(
    p: Program, node: Node, x: Array, pads: Array, value: Any = None, axes: Any = None
) -> Array:
    node.refuse("axes or negative pads", axes is not None or pads.min() < 0)
    widths, mode = pads.reshape(2, -1).T, node.get("mode", "constant")
    if not pads.any():
        return x
    out = p.new(tuple(widths.sum(1) + x.shape))
    if mode != "constant":
        return p.call(gradops.pad, x, widths.tolist(), mode, out=out)
    p.call(np.positive, 0 if value is None else value, out=out)
    p.call(np.positive, x, out=out[tuple(map(slice, widths[:, 0], widths[:, 0] + x.shape))])
    return out


def batch_norm(p: Program, node: Node, x: Array, w: Array, b: Array, *given: Array) -> Array:
    options = {"mean": given[0], "var": given[1], "eps": node.get("epsilon", 1e-5)}
    return p.call(gradops.batch_norm, x, w, b, out=p.reuse(node, x, x.shape), **options)


def instance_norm(p: Program, node: Node, x: Array, w: Array, b: Array) -> Array:
    out = p.reuse(node, x, x.shape), *np.empty((2, *x.shape[:2]), np.float32)
    return p.call(gradops.group_norm, x, len(w), w, b, eps=node.get("epsilon", 1e-5), out=out)[0]


def concat(p: Program, node: Node, *arrays: Array) -> Array:
    out = p.new(np.concatenate(arrays, node.get("axis")).shape)
    return p.call(np.concatenate, arrays, node.get("axis"), out=out)


def reshape(p: Program, node: Node, x: Array, shape: Any = None) -> Array:
    if shape is None:
        shape = math.prod(x.shape[: node.get("axis", 1)]), -1
    if not x.flags.c_contiguous:
        x = p.call(np.positive, x, out=p.new(x.shape, channels_last=False))
    return x.reshape([size or x.shape[axis] for axis, size in enumerate(shape)])


def in_numpy(formula: Callable[..., Any]) -> Callable[..., Array]:
    """The formula takes the node's options, its inputs, and an `out` that may be the first."""

    def operator(p: Program, node: Node, *arrays: Any) -> Array:
        shape = np.broadcast_shapes(*map(np.shape, arrays))
        return p.call(formula, node.get, *arrays, out=p.reuse(node, arrays[0], shape))

    return operator


def sigmoid(x: Array, out: Array) -> Array:
    np.tanh(np.multiply(x, 0.5, out=out), out=out)
    return np.add(np.multiply(out, 0.5, out=out), 0.5, out=out)


def leaky(x: Array, slope: Any, out: Array) -> Array:
    if np.all(slope <= 1):
        return np.maximum(x, x * slope, out=out)
    return np.add(np.minimum(x, 0) * slope, np.maximum(x, 0), out=out)


def softmax(x: Array, axis: int, out: Array) -> Array:
    powers = np.exp(x - x.max(axis, keepdims=True))
    return np.divide(powers, powers.sum(axis, keepdims=True), out=out)


FORMULAS: dict[str, Callable[..., Any]] = {
    "Add": lambda _, x, y, out: np.add(x, y, out=out),
    "Mul": lambda _, x, y, out: np.multiply(x, y, out=out),
    "Relu": lambda _, x, out: np.maximum(x, 0, out=out),
    "Clip": lambda _, x, low=None, high=None, *, out: np.clip(x, low, high, out=out),
    "Sigmoid": lambda _, x, out: sigmoid(x, out),
    "LeakyRelu": lambda get, x, out: leaky(x, get("alpha", 0.01), out),
    "PRelu": lambda _, x, slope, out: leaky(x, slope, out),
    "HardSwish": lambda _, x, out: np.multiply(x, np.clip(x / 6 + 0.5, 0, 1), out=out),
    "HardSigmoid": lambda get, x, out: np.clip(
        get("alpha", 0.2) * x + get("beta", 0.5), 0, 1, out=out
    ),
    "Softmax": lambda get, x, out: softmax(x, get("axis", -1), out),
}
OPERATORS: dict[str, Callable[..., Array]] = {
    "Conv": conv,
    "ConvTranspose": conv_transpose,
    "Gemm": gemm,
    "BatchNormalization": batch_norm,
    "InstanceNormalization": instance_norm,
    "MaxPool": pool,
    "AveragePool": pool,
    "GlobalAveragePool": mean,
    "ReduceMean": mean,
    "Resize": resize,
    "Pad": pad,
    "Concat": concat,
    "Flatten": reshape,
    "Reshape": reshape,
    "Identity": lambda p, node, x: x,
    **{kind: in_numpy(formula) for kind, formula in FORMULAS.items()},
}


class Network:
    """Call it with the input to get the first output. One thread may run it at a time."""

    def __init__(self, path: str) -> None:
        model = onnx.load(path)
        self.opset = next(x.version for x in model.opset_import if not x.domain)
        if self.opset < 13:
            raise NotImplementedError(f"the model has opset {self.opset}, expected 13 or later")
        self.constants = {x.name: onnx.numpy_helper.to_array(x) for x in model.graph.initializer}
        (self.input,) = (x.name for x in model.graph.input if x.name not in self.constants)
        self.output = model.graph.output[0].name
        self.programs: dict[tuple[int, ...], Program] = {}
        self.nodes: list[Node] = []
        self.shapes: set[str] = set()  # values that follow from the input's shape alone
        for node in map(Node, model.graph.node):
            unknown = set(node.inputs) - self.constants.keys() - {""}
            if not unknown:
                self.constants[node.output] = node.evaluate(self.constants, self.opset)
                continue
            self.nodes.append(node)
            if node.kind == "Shape" or unknown <= self.shapes:
                self.shapes.add(node.output)
            elif node.kind not in OPERATORS:
                raise NotImplementedError(f"this program does not know the operator {node.kind}")
        for node in [node for node in self.nodes if node.kind == "Conv"]:
            self.fuse(node)
        needed = {self.output}
        for node in reversed(self.nodes):
            node.last_reads = set(node.inputs) - needed
            needed.update(node.inputs)

    def fuse(self, conv: Node) -> None:
        """Takes in a pad before it, and after it a norm, a residual and an activation."""
        known, uses = self.constants, Counter(x for node in self.nodes for x in node.inputs)
        uses[self.output] += 1

        def following(*kinds: str) -> list[Node]:
            readers = [node for node in self.nodes if conv.output in node.inputs]
            matches = tuple(node.kind for node in readers) == kinds
            return readers if matches and uses[conv.output] == len(kinds) else []

        def absorb(nodes: list[Node]) -> None:
            """It moves to their place, where any residual has been computed."""
            self.nodes.remove(conv)
            self.nodes.insert(self.nodes.index(nodes[-1]), conv)
            self.nodes, conv.output = [x for x in self.nodes if x not in nodes], nodes[-1].output

        conv.inputs += [""] * (4 - len(conv.inputs))
        for pad in [x for x in self.nodes if x.kind == "Pad" and x.output == conv.inputs[0]]:
            pads, *more = (known.get(x) for x in pad.inputs[1:] if x)
            is_zeros = (
                pad.get("mode", "constant") == "constant" and len(more) < 2 and more in ([], [0])
            )
            if not is_zeros or pads is None or "SAME" in conv.get("auto_pad", ""):
                continue
            if uses[pad.output] == 1 and pads.min() >= 0 and not pads.reshape(2, -1)[:, :2].any():
                conv.options["pads"] = pads.reshape(2, -1)[:, 2:].ravel() + conv.get("pads", 0)
                conv.inputs[0] = pad.inputs[0]
                self.nodes.remove(pad)
        for norm in following("BatchNormalization"):
            weight, bias, mean, var = (known[x].astype(float) for x in norm.inputs[1:])
            scale = weight / np.sqrt(var + norm.get("epsilon", 1e-5))
            bias += (known.get(conv.inputs[2], 0) - mean) * scale
            folded = (known[conv.inputs[1]].T * scale).T, bias
            conv.inputs[1:3] = f"{norm.output} weight", f"{norm.output} bias"
            known.update(zip(conv.inputs[1:3], map(np.float32, folded), strict=True))
            absorb([norm])
        for add in following("Add"):
            (conv.inputs[3],) = set(add.inputs) - {conv.output}
            absorb([add])
        if nodes := following("Relu"):
            conv.ending["clip"] = 0, None
        elif (nodes := following("Clip")) and set(nodes[0].inputs[1:]) <= {*known, ""}:
            ends = [*nodes[0].inputs[1:], "", ""][:2]
            conv.ending["clip"] = [known[x].item() if x else None for x in ends]
        elif nodes := following("LeakyRelu"):
            conv.ending["activation"] = "leaky_relu", nodes[0].get("alpha", 0.01)
        elif nodes := following("HardSwish"):
            conv.ending["activation"] = "hardswish"
        elif (nodes := following("Sigmoid", "Mul")) and nodes[0].output in nodes[1].inputs:
            conv.ending = {"activation": "silu"} if uses[nodes[0].output] == 1 else {}
        if conv.ending:
            absorb(nodes)

    def plan(self, shape: tuple[int, ...]) -> Program:
        p = Program(self.constants)
        p.values[self.input] = p.input = p.new(shape, channels_last=False)
        for node in self.nodes:
            if node.output in self.shapes:
                result = node.evaluate(p.values, self.opset)
            else:
                result = OPERATORS[node.kind](p, node, *map(p.values.get, node.inputs))
            p.values = {x: p.values[x] for x in p.values if x not in node.last_reads}
            p.values[node.output] = result
        return p

    def __call__(self, input: Array) -> Array:
        if input.shape not in self.programs:
            self.programs[input.shape] = self.plan(input.shape)
        program = self.programs[input.shape]
        program.input[...] = input
        for call in program.calls:
            call()
        return program.values[self.output].copy("K")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("shape", type=int, nargs="+", help="of a random input")
    arguments = parser.parse_args()
    try:
        network = Network(arguments.model)
        input = np.random.default_rng(0).standard_normal(arguments.shape, np.float32)
        output = network(input)
    except NotImplementedError as error:
        raise SystemExit(f"{arguments.model}: {error}") from None
    seconds = min(timeit.repeat(lambda: network(input), number=1, repeat=10))
    print(f"output of shape {output.shape}, largest value: {output.max():.6g}")
    print(f"{len(network.programs[input.shape].calls)} calls, ms: {seconds * 1e3:.2f}")


if __name__ == "__main__":
    main()
