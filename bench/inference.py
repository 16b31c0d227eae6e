"""Inference at batch 1: one prepared layer, and the whole ResNet-18 of examples/classify.c.

Each peer gets its weights beforehand, and a layer's data in its own best layout."""

import math
import os
import re
import runpy
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bench.layers import Layer, Sizes
from bench.workloads import Run, data, layer_data, tensors

EXAMPLES = Path(__file__).parent.parent / "examples"


class Node(NamedTuple):
    """A step of a network. Its result has the node's number, and the network's input has 0."""

    kind: str  # "conv", "add", "pool" or "mean"
    inputs: tuple[int, ...]
    weight: Any = None
    bias: Any = None
    stride: int = 1
    relu: bool = False


def threads() -> int:
    return int(os.environ["OMP_NUM_THREADS"])


def with_answer(run: Run, answer: Callable[[Any], Any]) -> Run:
    run.answer = answer
    return run


def ncnn_lines(nodes: list[Node], groups: int) -> list[str]:
    """ncnn's text format. A result that is used twice has to be split first."""
    uses = [sum(at in node.inputs for node in nodes) for at in range(len(nodes) + 1)]
    lines = ["Input input 0 1 0"]
    taken = dict.fromkeys(range(len(nodes)), 0)
    for at, node in enumerate(nodes, 1):
        if uses[at - 1] > 1:
            lines.append(f"Split split{at} 1 2 {at - 1} {at - 1}_1 {at - 1}_2")
        names = []
        for source in node.inputs:
            taken[source] += 1
            names.append(f"{source}_{taken[source]}" if uses[source] > 1 else str(source))
        ends = f"n{at} {len(names)} 1 {' '.join(names)} {at}"
        if node.kind == "conv" and nodes[at - 2].kind == "mean":
            lines.append(f"InnerProduct {ends} 0={len(node.bias)} 1=1 2={node.weight.size}")
        elif node.kind == "conv":
            outputs, _, side, _ = node.weight.shape
            lines.append(
                f"Convolution{'DepthWise' * (groups > 1)} {ends} 0={outputs} 1={side} "
                f"3={node.stride} 4={side // 2} 5=1 6={node.weight.size} 7={groups} 9={node.relu:d}"
            )
        elif node.kind == "add":
            lines += [f"BinaryOp {ends}s 0=0", f"ReLU relu{at} 1 1 {at}s {at}"]
        elif node.kind == "pool":
            lines.append(f"Pooling {ends} 0=0 1=3 2=2 3=1 5=1")
        else:
            lines.append(f"Pooling {ends} 0=1 4=1")
    return lines


def on_ncnn(nodes: list[Node], x: np.ndarray, groups: int = 1) -> Run:
    import ncnn

    net, lines = ncnn.Net(), ncnn_lines(nodes, groups)
    net.opt.num_threads, net.opt.use_vulkan_compute = threads(), False
    net.opt.use_bf16_storage = net.opt.use_fp16_storage = False
    blobs = sum(int(line.split()[3]) for line in lines)
    assert net.load_param_mem("\n".join(["7767517", f"{len(lines)} {blobs}", *lines, ""])) == 0
    with tempfile.NamedTemporaryFile() as file:
        for node in nodes:
            if node.kind == "conv":  # a weight starts with a zero, which says float32
                file.write(bytes(4) + node.weight.tobytes() + node.bias.tobytes())
        file.flush()
        assert net.load_model(file.name) == 0
    widest = 16 if ncnn_has("avx512f") else 8 if ncnn_has("avx") else 4
    pack = next(lanes for lanes in (widest, 8, 4, 1) if x.shape[1] % lanes == 0)
    packed = ncnn.convert_packing(ncnn.Mat(x[0]).clone(), pack)
    last = str(len(nodes))

    def run() -> Any:
        extractor = net.create_extractor()
        extractor.input("0", packed)
        return extractor.extract(last, 1)[1]  # 1 leaves it packed

    return with_answer(run, lambda result: np.array(ncnn.convert_packing(result, 1)).ravel())


def ncnn_has(feature: str) -> bool:
    return feature in Path("/proc/cpuinfo").read_text().split()


def on_onnx_runtime(nodes: list[Node], x: np.ndarray) -> Run:
    import onnxruntime
    from onnx import TensorProto, helper, numpy_helper

    steps, weights = [], []
    for at, node in enumerate(nodes, 1):
        inputs, result = list(map(str, node.inputs)), f"{at}{'s' * node.relu}"
        kind = {"conv": "Conv", "add": "Add", "pool": "MaxPool", "mean": "GlobalAveragePool"}
        options = {}
        if node.kind in ("conv", "pool"):
            side = 3 if node.kind == "pool" else node.weight.shape[-1]
            options = {"kernel_shape": [side] * 2, "strides": [node.stride] * 2}
            options["pads"] = [side // 2] * 4
        if node.kind == "conv":
            inputs += [f"weight{at}", f"bias{at}"]
            weights += map(numpy_helper.from_array, (node.weight, node.bias), inputs[1:])
        steps.append(helper.make_node(kind[node.kind], inputs, [result], **options))
        steps += [helper.make_node("Relu", [result], [str(at)])] * node.relu
    ends = [
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)]
        for name, shape in (("0", x.shape), (str(len(nodes)), None))
    ]
    model = helper.make_model_gen_version(
        helper.make_graph(steps, "network", *ends, weights),
        opset_imports=[helper.make_opsetid("", 17)],
    )
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = threads()
    session = onnxruntime.InferenceSession(model.SerializeToString(), settings)
    return with_answer(lambda: session.run(None, {"0": x})[0], np.ravel)


def layer(library: str, layer: Layer) -> Run:
    last = library in ("gradops", "PyTorch last")
    _, x, w = layer_data(layer, last=last)
    bias = data(w.shape[:1])
    if library == "ncnn":
        return on_ncnn([Node("conv", (0,), w, bias, layer.stride[0], True)], x, layer.groups)
    if library == "PyTorch last":
        import torch

        # What torch.compile makes of a frozen layer: packed weights, and the ReLU fused.
        x, w, bias = tensors(library, x, w, bias)
        geometry = layer.padding, layer.stride, layer.dilation, layer.groups
        w = torch.ops.mkldnn._reorder_convolution_weight(w, *geometry, x.shape)
        fused = torch.ops.mkldnn._convolution_pointwise.default
        return with_answer(lambda: fused(x, w, bias, *geometry, "relu", [], ""), torch.ravel)
    return on_gradops(layer, x, w, bias, x.shape, clip=(0, None))


def on_gradops(layer: Layer, x: Any, w: Any, bias: Any, planned: Sizes, **ending: Any) -> Run:
    import gradops

    plan = gradops.ConvPlan(planned, layer.out_channels, layer.kernel, **layer.geometry)
    prepared = plan.prepare(w, bias, algorithm="auto", **ending)
    x, out = on_a_cache_line(x), on_a_cache_line(prepared(x))
    workspace = np.empty(prepared.workspace_size(input_shape=x.shape), np.uint8)
    return with_answer(lambda: prepared(x, out=out, workspace=workspace), np.ravel)


def resized(library: str, layer: Layer, factor: float) -> Run:
    """It runs on sides that are so many times its plan's. The peer is prepared for those."""
    other = replace(layer, size=tuple(math.ceil(side * factor) for side in layer.size))
    _, x, w = layer_data(other, last=True)
    planned = (*x.shape[:2], *layer.size) if library == "gradops" else x.shape
    return on_gradops(layer, x, w, data(w.shape[:1]), planned, clip=(0, None))


def activated(library: str, layer: Layer, activation: Any) -> Run:
    """The peer has no activation, and only its answer gets one."""
    _, x, w = layer_data(layer, last=True)
    w /= layer.in_channels**0.5
    if library == "gradops":
        return on_gradops(layer, x, w, data(w.shape[:1]), x.shape, activation=activation)
    factor = {
        "silu": lambda y: 1 / (1 + np.exp(-y)),
        "hardswish": lambda y: np.clip(y / 6 + 0.5, 0, 1),
    }.get(activation, lambda y: np.where(y > 0, 1, activation[1]))
    plain = on_gradops(layer, x, w, data(w.shape[:1]), x.shape)
    return with_answer(plain, lambda y: np.ravel(y * factor(y)))


def on_a_cache_line(array: np.ndarray) -> np.ndarray:
    """A copy that is aligned as the peers' own arrays are."""
    memory = np.empty(array.nbytes + 64, np.uint8)
    copy = np.ndarray(array.shape, array.dtype, memory, -memory.ctypes.data % 64, array.strides)
    copy[...] = array
    return copy


def resnet_nodes(layers: list[tuple[np.ndarray, np.ndarray]]) -> list[Node]:
    nodes, remaining = [], iter(layers)

    def add(*fields: Any, **named: Any) -> int:
        nodes.append(Node(*fields, **named))
        return len(nodes)

    x = add("pool", (add("conv", (0,), *next(remaining), 2, True),), stride=2)
    for stride in (1, 1, 2, 1, 2, 1, 2, 1):
        middle = add("conv", (x,), *next(remaining), stride, True)
        x = add("conv", (x,), *next(remaining), 2) if stride > 1 else x
        x = add("add", (add("conv", (middle,), *next(remaining)), x), relu=True)
    add("conv", (add("mean", (x,)),), *next(remaining))
    return nodes


def classify(library: str) -> Run:
    from PIL import Image

    exporter = runpy.run_path(str(EXAMPLES / "export_resnet.py"))
    scratch = tempfile.TemporaryDirectory()
    folder = Path(scratch.name)
    exporter["export"](folder)
    if library != "gradops":
        pixels = np.asarray(Image.open(folder / "cat.ppm")) / 255
        pixels = (pixels - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
        x = np.ascontiguousarray(pixels.transpose(2, 0, 1)[None], np.float32)
        nodes = resnet_nodes(list(exporter["folded_layers"]()))
        return (on_ncnn if library == "ncnn" else on_onnx_runtime)(nodes, x)

    flags = subprocess.check_output(
        [sys.executable, "-m", "gradops", "--cflags", "--libs"], text=True
    )
    program = folder / "classify"
    subprocess.check_call(
        ["cc", "-O2", EXAMPLES / "classify.c", *shlex.split(flags), "-lm", "-o", program]
    )

    def run() -> str:
        files = ["resnet18.bin", "classes.txt", "cat.ppm", "logits.bin"]
        return subprocess.check_output([program, *files], cwd=scratch.name, text=True)

    run.seconds = lambda: float(re.findall(r"([\d.]+) ms", run())[0]) / 1e3
    return with_answer(run, lambda _: np.fromfile(folder / "logits.bin", np.float32))
