"""What is timed, against whom, and the targets."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from bench import clouds, enabled, indexing, inference, jax_programs, networks, training, workloads
from bench.layers import Layer, random_layers, read_layers

LAYERS, NEIGHBOURS = read_layers("layers.csv"), read_layers("neighbours.csv")
PREPARED = read_layers("inference.csv")
UNUSUAL, DEPTHWISE = read_layers("unusual.csv"), read_layers("depthwise.csv")


@dataclass(frozen=True)
class Case:
    name: str
    workload: Callable[[str], Any]
    kind: str = ""
    flops: int = 0
    count: int = 0  # in ResNet-50
    tolerance: float = 1e-4  # PyTorch's own float32 sums drift about a tenth as far


def check(case: Case, answers: dict[str, list[np.ndarray]]) -> None:
    for library, answer in answers.items():
        for ours, theirs in zip(answers["gradops"], answer, strict=True):
            error = np.abs(ours - theirs).max() / np.abs(theirs).max()
            if not error <= case.tolerance:
                raise SystemExit(f"{case.name}: gradops and {library} differ by {error:.1e}")


@dataclass(frozen=True)
class Target:
    """A ratio of the peer's time to ours: its mean over some kinds of case, and its lowest."""

    peers: tuple[str, ...]  # the fastest counts
    mean: float = 0  # no target, just the figure
    floor: float = 0
    kinds: tuple[str, ...] = ()  # all if empty; "ResNet-50" weights each time by its count
    shortest: float = 0  # seconds; a case that takes the peer less does not count


@dataclass(frozen=True)
class Suite:
    title: str
    cases: list[Case]
    targets: list[Target]
    also: tuple[str, ...] = ()  # timed too
    keeps_memory: bool = False  # every side gets an allocator that keeps freed memory

    @property
    def peers(self) -> list[str]:
        return [
            *dict.fromkeys(
                peer for target in self.targets for peer in target.peers if target.peers != PEAK
            ),
            *self.also,
        ]


def on_layers(workload: Callable[..., Any], layers: Iterable[Layer], **options: Any) -> list[Case]:
    tolerance = 1e-2 if "float16" in options.get("dtype", "") else 1e-4
    return [
        Case(
            layer.name,
            partial(workload, layer=layer, **options),
            layer.kind,
            0 if "dtype" in options else layer.flops,
            layer.resnet50_count,
            tolerance,
        )
        for layer in layers
    ]


def on_passes(layers: list[Layer], **options: Any) -> list[Case]:
    return [
        replace(case, name=f"{case.name} {result}{' channels-last' * ('last' in options)}")
        for layer in layers
        for result in ("output", "input", "weight")
        for case in on_layers(workloads.convolution, [layer], result=result, **options)
    ]


def on_sizes(workload: Callable[..., Any], *rows: dict[str, Any]) -> list[Case]:
    cases = []
    for row in rows:
        words = ["channels-last" if key == "last" else str(value) for key, value in row.items()]
        kind = "channels-last" if row.get("last") else "channels-first"
        tolerance = 1e-2 if "float16" in row.get("dtype", "") else 1e-4
        cases.append(Case(" ".join(words), partial(workload, **row), kind, tolerance=tolerance))
    return cases


def on_clouds(workload: Callable[..., Any], names: str, *rows: tuple[Any, ...]) -> list[Case]:
    return on_sizes(workload, *(dict(zip(names.split(), row, strict=True)) for row in rows))


def on_lookups(workload: Callable[..., Any], **options: Any) -> list[Case]:
    return on_sizes(
        workload,
        *(
            {"shape": shape, **options, **layout}
            for layout in LAYOUTS
            for shape in LOOKUPS
            if shape[1] > 1 or not layout
        ),
    )


TORCH, ONEDNN, RESNET = ("PyTorch",), ("oneDNN",), ("ResNet-50",)
PEAK = ("peak",)  # no library: the time of a case's operations at the FMA peak
BEST_TORCH = ("PyTorch", "PyTorch last")  # the second on channels-last copies
THREE_BY_THREE = [layer for layer in LAYERS if layer.kind == "3x3"]
POINTWISE = [layer for layer in LAYERS if layer.resnet50_count and max(layer.kernel) == 1]
UNGROUPED = [layer for layer in LAYERS if layer.kind != "grouped"]
# PyTorch takes seconds for a half-precision layer, so those run on a few, with a small batch.
FOR_HALVES = [replace(layer, batch=2) for layer in UNGROUPED[:27:3]]
TINY = Layer("tiny", "", 1, 4, 4, (8, 8), (3, 3), (1, 1), (0, 0), (1, 1), 1, 0)
WEIGHT_TARGETS = [
    Target(TORCH, 1.3, 0.9, ("dense", "3x3")),
    Target(TORCH, 3, 2, ("3x3",)),
    Target(TORCH, 4, 1.5, ("grouped",)),
    Target(ONEDNN, 1.4),
]
IMAGES = [(32, 512, 7, 7), (32, 256, 14, 14), (16, 64, 56, 56), (8, 3, 512, 512)]
VOLUMES = [(8, 64, 16, 16, 16), (4, 32, 32, 32, 32), (2, 16, 64, 64, 64), (1, 8, 128, 128, 128)]
CLOUDS = [(16, 512, 256, 64), (16, 256, 1024, 256), (16, 128, 4096, 1024), (1, 64, 200000, 50000)]
SAMPLINGS = [(1, 4096, 1024), (8, 4096, 512), (1, 20000, 2048), (1, 100000, 4096)]
LONG_FILTERS = [
    ((100_000,), (500,)),
    ((1_000_000,), (2048,)),
    ((1_000_000,), (8192,)),
    ((512, 512), (31, 31)),
    ((512, 512), (63, 63)),
    ((1080, 1920), (65, 65)),
    ((100, 100, 100), (15, 15, 15)),
]
ONE_CHANNEL = [
    replace(TINY, name=f"{k}x{k} on {n}", in_channels=1, out_channels=1, size=(n, n), kernel=(k, k))
    for k, n in [(5, 1024), (7, 512), (9, 512), (11, 1000), (15, 512)]
]
# Many planes, one large one, tiny ones, and volumes. Their pools have a kernel of 2.
LOOKUPS = [
    (16, 64, 112, 112),
    (32, 512, 14, 14),
    (4, 32, 32, 32, 32),
    (8, 64, 56, 56),
    (1, 1, 2048, 2048),
    (256, 256, 4, 4),
    (1, 4, 48, 48, 48),
    (1, 1, 200, 200, 200),
]
FEW_CHANNELS = [
    (1, 1, 200000, 50000),
    (16, 1, 4096, 1024),
    (8, 2, 16384, 1024),
    (1, 3, 2000000, 500000),
]
FEW_POINTS = [(1, 1, 1000, 200000), (4, 64, 1000, 200000)]
SMALL_PLANES = [(32, 512, 7, 7), (32, 256, 14, 14), (256, 64, 4, 4), (128, 16, 8, 8)]
LAYOUTS = [{}, {"last": True}]
VARIANTS = [{"dtype": dtype, **layout} for dtype in ("float32", "bfloat16") for layout in LAYOUTS]
# The input, and the kernel, stride and padding.
POOLS = [
    ((8, 64, 112, 112), (3, 2, 1)),
    ((8, 128, 56, 56), (2, 2, 0)),
    ((32, 512, 14, 14), (2, 2, 0)),
    ((8, 192, 28, 28), (3, 1, 1)),
    ((4, 256, 20, 20), (13, 1, 6)),
    ((32, 512, 14, 14), (14, 14, 0)),
    ((4, 128, 512, 32), ((1, 32), (1, 32), 0)),
    ((2, 32, 32, 32, 32), (2, 2, 0)),
]
NORMS = {
    "batch": [
        (8, 64, 112, 112),
        (8, 256, 56, 56),
        (8, 96, 28, 28),
        (8, 1024, 14, 14),
        (32, 512, 7, 7),
        (2, 32, 48, 48, 48),
    ],
    "group": [(4, 128, 64, 64), (8, 512, 16, 16), (1, 16, 48, 48, 48)],
    "instance": [(2, 64, 128, 128), (4, 256, 32, 32), (1, 32, 64, 64, 64)],
    "prelu": [(8, 64, 56, 56), (1, 16, 64, 64, 64)],
}
# Rows, inputs and outputs: ConvNeXt's, a ViT's, a language model's, and a classifier's head.
LINEARS = [
    (25088, 96, 384),
    (6272, 768, 192),
    (1568, 384, 1536),
    (392, 3072, 768),
    (1576, 384, 384),
    (512, 1024, 4096),
    (128, 768, 768),
    (64, 2048, 1000),
    (8, 2048, 1000),
]
RESIZES = [
    *(((4, 64, 64, 64), mode, 2) for mode in ("nearest", "bilinear")),
    *(((4, 64, 128, 128), mode, 0.5) for mode in ("nearest", "bilinear", "area")),
    ((4, 48, 50, 50), "nearest-exact", 1.7),
    ((2, 256, 16, 16), "bilinear", 8),
    ((4, 16, 64, 64), "bicubic", 2),
    *(
        ((8, 3, 512, 512), mode, 0.4375)
        for mode in ("bicubic", "bilinear antialiased", "bicubic antialiased")
    ),
    *(((1, 32, 32, 32, 32), mode, 2) for mode in ("nearest", "trilinear")),
    *(((1, 16, 64, 64, 64), mode, 0.5) for mode in ("trilinear", "area")),
]
AVERAGES = [
    ((8, 192, 35, 35), (3, 1, 1)),
    ((8, 64, 56, 56), (3, 1, 1, False, False)),
    ((8, 128, 56, 56), (2, 2)),
    ((32, 512, 7, 7), (7, 1)),
    ((4, 3, 256, 256), (11, 1, 5)),
    ((2, 512, 60, 60), (6,)),
    ((8, 512, 13, 13), (7,)),
    ((2, 32, 32, 32, 32), (3, 2, 1)),
]
WARPS = [
    *((1, channels, 512, 512) for channels in (1, 3)),
    *((1, channels, 192, 192) for channels in (16, 64)),
    *((1, channels, 96, 96, 96) for channels in (1, 3)),
    *((1, channels, 32, 32, 32) for channels in (16, 64)),
]
# Indices, rows and width: counts, graphs' edges, and embeddings.
TAKES = [
    (*sizes, spread)
    for sizes in (
        (1_000_000, 100_000, 1),
        (1_000_000, 100_000, 4),
        (1_000_000, 100_000, 16),
        (500_000, 50_000, 64),
        (100_000, 10_000, 256),
        (16_384, 30_000, 768),
    )
    for spread in ("uniform", "power")
]
INDEXINGS = "x[i]", "index_select", "gather", "embedding", "scatter_add_"
# A ViT's, a language model's, ConvNeXt's first and last, attention's heads, and a graph's nodes.
LAYER_NORMS = [
    (8, 197, 384),
    (8, 512, 768),
    (2, 512, 4096),
    (8, 56, 56, 96),
    (8, 7, 7, 768),
    (8, 12, 197, 64),
    (100_000, 16),
]

SUITES = {
    "weights": Suite(
        "Weight gradient",
        on_layers(workloads.weights, LAYERS),
        [Target(TORCH, 2, 1, RESNET), Target(ONEDNN, 1.5, 0.9, RESNET), *WEIGHT_TARGETS],
    ),
    "activations": Suite(
        "Weight gradient, on ResNet-50's real activations",
        [
            replace(case, name=f"{case.name}.{at}", count=1)
            for layer in LAYERS
            for at in range(layer.resnet50_count)
            for case in on_layers(workloads.weights, [layer], occurrence=at)
        ],
        [Target(TORCH, kinds=RESNET), Target(ONEDNN, 1.7, 0.9, RESNET)],
    ),
    "pointwise": Suite(
        "Each pass of ResNet-50's 1x1 layers, in both layouts",
        on_passes(POINTWISE, algorithm="auto") + on_passes(POINTWISE, algorithm="auto", last=True),
        [Target(("PyTorch last",), 1.15, 0.8)],
        keeps_memory=True,
    ),
    "one-core": Suite(
        "A 1x1 layer's forward pass on one core, channels-last",
        on_layers(
            workloads.one_core_product,
            [
                x
                for x in POINTWISE
                if min(x.in_channels, x.out_channels) >= 256 and x.stride[0] == 1
            ],
        ),
        [Target(("MKL",), 0.95)],
    ),
    "depthwise": Suite(
        "Weight gradient, 3x3 depthwise",
        on_layers(
            workloads.weights,
            [
                replace(x, kind="dilated" if max(x.dilation) > 1 else "not dilated")
                for x in DEPTHWISE
            ],
        ),
        [
            Target(TORCH),
            Target(ONEDNN, 1, 0.6, ("not dilated",)),
            Target(ONEDNN, kinds=("dilated",)),
        ],
    ),
    **{
        f"depthwise-{order}": Suite(
            f"Each pass, 3x3 depthwise, channels-{order}",
            on_passes(DEPTHWISE, **layout),
            [Target(TORCH)],
        )
        for order, layout in zip(("first", "last"), LAYOUTS, strict=True)
    },
    "inference": Suite(
        "A prepared layer with bias and ReLU, batch 1, channels-last, auto",
        on_layers(inference.layer, PREPARED),
        [
            Target(("ncnn", "PyTorch last"), 1.15, 0.85),
            *(
                Target(("ncnn", "PyTorch last"), kinds=(kind,))
                for kind in ("3x3", "1x1", "depthwise")
            ),
        ],
        also=("gradops first",),
    ),
    "other-sizes": Suite(
        "A prepared layer at half and at twice its plan's sides",
        [
            replace(case, name=f"{case.name} x{factor}", flops=0)
            for factor in (0.5, 2)
            for case in on_layers(inference.resized, PREPARED, factor=factor)
        ],
        [Target(("prepared for it",), floor=0.87)],
    ),
    "fused": Suite(
        "A prepared 1x1 layer with an activation",
        [
            replace(case, name=f"{case.name} {kind}", kind=kind)
            for kind, slope in (("silu", ()), ("hardswish", ()), ("leaky_relu", (0.1,)))
            for case in on_layers(
                inference.activated,
                [layer for layer in PREPARED if layer.kind == "1x1"],
                activation=(kind, *slope) if slope else kind,
            )
        ],
        [Target(("without it",), 0.91, kinds=(x,)) for x in ("silu", "hardswish", "leaky_relu")],
    ),
    "onnx": Suite(
        "examples/run_onnx.py at batch 1",
        [
            Case(name, partial(networks.network, name=name), tolerance=1e-3)
            for name in networks.NETWORKS
        ],
        [Target(("ONNX Runtime",), 1.25, 1)],
    ),
    "classify": Suite(
        "examples/classify.c: ResNet-18 at batch 1",
        [Case("ResNet-18", partial(inference.classify))],
        [Target(("ncnn", "ONNX Runtime"), 1.1)],
    ),
    "long-filters": Suite(
        "Output and weight gradient of one long filter, auto",
        on_sizes(
            workloads.filter_step,
            *(
                {"size": size, "taps": taps, "dtype": dtype}
                for dtype in ("float32", "float64", "complex128")
                for size, taps in LONG_FILTERS
            ),
        ),
        [Target(("fftconvolve", "oaconvolve"), 4, 2)],
    ),
    "one-channel": Suite(
        "One channel, direct",
        on_passes(ONE_CHANNEL, weights_algorithm="direct"),
        [Target(TORCH), Target(PEAK, 0.5, 0.3)],
    ),
    "neighbours": Suite(
        "Weight gradient, other shapes", on_layers(workloads.weights, NEIGHBOURS), WEIGHT_TARGETS
    ),
    "channels-last": Suite(
        "Weight gradient, channels-last",
        on_layers(workloads.weights, LAYERS, last=True),
        [Target(TORCH, 1.6, 1)],
    ),
    "direct": Suite(
        "Weight gradient, direct algorithm",
        on_layers(workloads.weights, THREE_BY_THREE, algorithm="direct"),
        [Target(TORCH, 1.3, 0.9)],
    ),
    "algorithms": Suite(
        "Auto against each algorithm",
        on_layers(
            workloads.weights,
            [x for x in LAYERS + NEIGHBOURS if x.stride[-1] == 1 and max(x.kernel) > 1],
        ),
        [Target(("direct", "winograd"), 0.95, 0.9)],
    ),
    **{
        dtype: Suite(
            f"Weight gradient, {dtype}",
            on_layers(workloads.weights, layers, dtype=dtype),
            [Target(TORCH, mean)],
        )
        for dtype, layers, mean in (
            ("float64", UNGROUPED, 1.5),
            ("complex64", UNGROUPED, 1.5),
            ("float16", FOR_HALVES, 4),
            ("bfloat16", FOR_HALVES, 4),
        )
    },
    "bfloat16-last": Suite(
        "ResNet-50's weight gradients, bfloat16, channels-last",
        on_layers(
            workloads.weights, [x for x in LAYERS if x.resnet50_count], dtype="bfloat16", last=True
        ),
        [Target(TORCH, 1.2, 0.85, RESNET)],
        keeps_memory=True,
    ),
    "narrow": Suite(
        "Depthwise, narrow-group and thin 1x1 layers, channels-last, with enable()",
        on_layers(enabled.layer, read_layers("narrow.csv"), last=True),
        [Target(TORCH, 1.4, 1)],
        keeps_memory=True,
    ),
    "random": Suite(
        "Random layers, with enable()",
        [
            replace(case, name=" ".join([case.name, variant["dtype"], *variant.keys() - {"dtype"}]))
            for at, variant in enumerate(VARIANTS)
            for case in on_layers(enabled.layer, random_layers(30, seed=10 + at), **variant)
        ],
        [Target(TORCH, 2, 0.9)],
        keeps_memory=True,
    ),
    "planes": Suite(
        "Max pools and pads, with enable()",
        on_sizes(
            enabled.pool,
            *(
                {"shape": shape, "window": window, **variant}
                for shape, window in POOLS
                for variant in VARIANTS
            ),
        )
        + on_sizes(
            enabled.pad,
            *(
                {"shape": shape, "mode": mode, **variant}
                for shape, mode in zip(IMAGES[1:], ("reflect", "replicate", "reflect"), strict=True)
                for variant in VARIANTS
            ),
        ),
        [Target(TORCH, 1.8, 0.9)],
        keeps_memory=True,
    ),
    "norms": Suite(
        "Batch, group and instance norm and PReLU, with enable()",
        on_sizes(
            enabled.norm,
            *(
                {"kind": kind, "shape": shape, **layout}
                for kind, shapes in NORMS.items()
                for shape in shapes
                for layout in LAYOUTS
            ),
        ),
        [
            Target(TORCH, 2, 0.95),
            *(Target(TORCH, kinds=(f"channels-{x}",)) for x in ("first", "last")),
        ],
        keeps_memory=True,
    ),
    "linear": Suite(
        "Linear layers, all three products, with enable()",
        on_clouds(enabled.linear, "rows inputs outputs", *LINEARS),
        [Target(TORCH, 1.6, 0.9)],
        keeps_memory=True,
    ),
    "resampling": Suite(
        "Resizing and average pools, with enable()",
        [
            *on_sizes(
                enabled.resize,
                *(
                    {"shape": s, "mode": m, "factor": f, **x}
                    for s, m, f in RESIZES
                    for x in LAYOUTS
                ),
            ),
            *on_sizes(
                enabled.average,
                *({"shape": s, "window": w, **x} for s, w in AVERAGES for x in LAYOUTS),
            ),
        ],
        [
            Target(TORCH, 5, 0.95),
            *(Target(TORCH, kinds=(f"channels-{x}",)) for x in ("first", "last")),
        ],
        keeps_memory=True,
    ),
    "grid": Suite(
        "grid_sample at batch 1, with enable()",
        on_clouds(
            enabled.warp, "shape grid", *((s, g) for s in WARPS for g in ("smooth", "scattered"))
        ),
        [Target(TORCH, 3, 1.5)],
        keeps_memory=True,
    ),
    "take": Suite(
        "The gradient of take",
        on_clouds(indexing.take_backward, "count rows width spread", *TAKES),
        [Target(("index_add_", "scatter_add_", "SciPy"), 2, 1.2), Target(("np.add.at",), 10)],
        keeps_memory=True,
    ),
    "indexing": Suite(
        "Indexing, forward and backward, with enable()",
        on_clouds(
            indexing.enabled,
            "form count rows width spread",
            *((form, *sizes) for form in INDEXINGS for sizes in TAKES),
        ),
        [Target(TORCH, 2.5, 1.1)],
        keeps_memory=True,
    ),
    "graphs": Suite(
        "A training step of a graph network, with enable()",
        on_clouds(
            indexing.graph_step,
            "model nodes edges width spread",
            *(
                (x, 50_000, 500_000, 64, y)
                for x in ("GCN", "GraphSAGE")
                for y in ("uniform", "power")
            ),
        ),
        [Target(TORCH, 1.2)],
        keeps_memory=True,
    ),
    "layer-norm": Suite(
        "Layer norm, forward and backward, with enable()",
        on_sizes(
            indexing.layer_norm,
            *({"shape": shape} for shape in LAYER_NORMS),
            *({"shape": shape, "dtype": "bfloat16"} for shape in LAYER_NORMS[:2]),
        ),
        [Target(TORCH, 1.2, 0.95)],
        keeps_memory=True,
    ),
    "flax": Suite(
        "The jitted gradient of a Flax model, with gradops.jax.enable()",
        [
            Case(name, partial(jax_programs.gradient, name=name), tolerance=5e-2)
            for name in jax_programs.MODELS
        ],
        [Target(("XLA",), 3, 1.2)],
        keeps_memory=True,
    ),
    "keras": Suite(
        "A training step of Keras's MNIST network on JAX, with gradops.jax.enable()",
        [Case("MNIST", partial(jax_programs.keras_mnist), tolerance=5e-2)],
        [Target(("XLA",), 3)],
        keeps_memory=True,
    ),
    "jax-loops": Suite(
        "Tiny convolutions in a loop, with gradops.jax.enable()",
        on_sizes(
            jax_programs.tiny_loop,
            *(
                {"shape": shape, "taps": taps}
                for shape in ((1, 1, 8), (1, 16, 100), (1, 1, 4, 4), (1, 4, 8, 8), (1, 32, 8, 8))
                for taps in (1, 3)
            ),
        ),
        [Target(("XLA",), 1, 0.95)],
    ),
    "tiny": Suite("A tiny call", on_layers(workloads.weights, [TINY]), [Target(TORCH, 2)]),
    **{
        f"{name}{suffix}": Suite(
            f"{title}{setting}",
            on_layers(workloads.convolution, layers, result=result, **options),
            targets,
        )
        for name, title, result in (
            ("forward", "Convolution", "output"),
            ("input", "Input gradient", "input"),
        )
        for suffix, setting, layers, options, targets in (
            ("", ", direct", LAYERS, {}, [Target(TORCH, 1.2, 0.7)]),
            (
                "-auto",
                ", 3x3, auto",
                THREE_BY_THREE,
                {"algorithm": "auto"},
                [Target(BEST_TORCH, 2.2, 1.3)],
            ),
            (
                "-channels-last",
                ", channels-last, auto",
                LAYERS,
                {"algorithm": "auto", "last": True},
                [Target(TORCH)],
            ),
        )
    },
    "transposed": Suite(
        "Transposed convolution, auto",
        on_passes(read_layers("transposed.csv"), algorithm="auto", transposed=True),
        [Target(BEST_TORCH, 1.6, 1)],
    ),
    "unusual": Suite(
        "Unusual shapes, direct forward pass and input gradient",
        on_passes(UNUSUAL)
        + on_passes([x for x in UNUSUAL if x.name in ("mask_head", "rgb_stem")], last=True),
        [Target(TORCH, 1.5, 0.9, shortest=1e-4)],
    ),
    "per-sample": Suite(
        "Per-sample weight gradient", on_layers(workloads.per_sample, LAYERS), [Target(TORCH, 2)]
    ),
    "pad-backward": Suite(
        "Replication pad gradient",
        on_sizes(
            workloads.pad_backward,
            *(
                {"shape": shape, "padding": 1, **layout}
                for layout in LAYOUTS
                for shape in [*IMAGES, VOLUMES[1]]
            ),
            {"shape": (8, 64, 128, 128), "padding": 3},
            {"shape": (16, 256, 1000), "padding": 4},
            *(
                {"shape": IMAGES[2], "padding": 1, "dtype": dtype}
                for dtype in ("float16", "complex64")
            ),
        ),
        [Target(TORCH, 5, 2, ("channels-first",)), Target(TORCH, 1.3, 0.9, ("channels-last",))],
        also=("copy",),
    ),
    "small-planes": Suite(
        "Replication pad gradient, small channels-last planes",
        on_sizes(
            workloads.pad_backward,
            *({"shape": shape, "padding": 1, "last": True} for shape in SMALL_PLANES),
        ),
        [Target(TORCH, 1.3, 0.9)],
    ),
    "modes-backward": Suite(
        "Reflect and wrap gradients",
        on_sizes(
            workloads.mode_backward,
            *(
                {"shape": shape, "padding": padding, "mode": mode}
                for mode in ("reflect", "circular")
                for shape, padding in [
                    *((shape, 1) for shape in [*IMAGES, VOLUMES[1]]),
                    ((8, 64, 128, 128), 3),
                    ((32, 1, 160000), 512),
                ]
            ),
        ),
        [Target(TORCH, 5, 2)],
    ),
    "unpool-backward": Suite(
        "Max unpool gradient",
        on_lookups(workloads.unpool_backward)
        + on_sizes(workloads.unpool_backward, *({"shape": shape} for shape in VOLUMES[::3])),
        [Target(TORCH, 1.3, 0.9)],
    ),
    "pool-backward": Suite(
        "Max pool gradient", on_lookups(workloads.pool_backward), [Target(TORCH, 1.5, 0.95)]
    ),
    "interpolate-backward": Suite(
        "Three-point interpolation gradient",
        on_clouds(clouds.interpolate_backward, "batch channels points m", *CLOUDS),
        [Target(("PyTorch", "SciPy"), 6, 3)],
    ),
    "interpolate-thin": Suite(
        "Interpolation gradient, few channels or few points",
        on_clouds(
            clouds.interpolate_backward, "batch channels points m", *FEW_CHANNELS, *FEW_POINTS
        ),
        [Target(("PyTorch", "SciPy"), 1.5, 0.95)],
    ),
    "interpolate": Suite(
        "Three-point interpolation",
        on_clouds(
            clouds.interpolate, "batch channels points m", *CLOUDS, *FEW_CHANNELS, *FEW_POINTS
        ),
        [Target(TORCH)],
    ),
    **{
        name: Suite(
            title,
            on_clouds(
                workload,
                "batch channels centres m",
                (16, 3, 512, 1024),
                (16, 64, 512, 1024),
                (16, 128, 128, 512),
                (1, 32, 8192, 100000),
            ),
            [target],
        )
        for name, title, workload, target in (
            ("group", "Grouping", clouds.group, Target(TORCH)),
            ("group-backward", "Grouping's gradient", clouds.group_backward, Target(TORCH, 3, 1.2)),
        )
    },
    "sampling": Suite(
        "Farthest point sampling and ball query",
        on_clouds(clouds.sample_and_query, "batch m count", *SAMPLINGS),
        [Target(("SciPy",), 20, 10)],
    ),
    "fpsample": Suite(
        "Farthest point sampling",
        [
            replace(case, tolerance=2e-2)
            for case in on_clouds(clouds.sample, "batch m count", *SAMPLINGS)
        ],
        [Target(("fpsample 5", "fpsample 7", "fpsample 9"))],
    ),
    "pad": Suite(
        "Replication pad",
        on_sizes(
            workloads.pad, *({"shape": shape, **layout} for layout in LAYOUTS for shape in IMAGES)
        ),
        [Target(TORCH, 1)],
    ),
    "pool": Suite(
        "Max pool",
        on_lookups(workloads.pool, kernel=2, stride=2, padding=0)
        + on_sizes(
            workloads.pool,
            *(
                {"shape": IMAGES[2], "kernel": 3, "stride": 2, "padding": 1, **layout}
                for layout in LAYOUTS
            ),
            {"shape": (1, 8, 1024, 1024), "kernel": 1024, "stride": 1024, "padding": 0},
            {"shape": IMAGES[0], "kernel": 7, "stride": 7, "padding": 0},
        ),
        [Target(TORCH, 1.3, 0.9)],
    ),
    "unpool": Suite("Max unpool", on_lookups(workloads.unpool), [Target(TORCH, 1.3, 0.9)]),
    **{
        name: Suite(
            f"The {k} nearest neighbours",
            on_clouds(
                partial(clouds.knn, k=k),
                "batch points m",
                (1, 1024, 256),
                (16, 4096, 1024),
                (1, 16384, 16384),
                (1, 200000, 50000),
            ),
            [Target(("SciPy",), mean, floor)],
        )
        for name, k, mean, floor in (("three-nn", 3, 1, 1), ("knn", 16, 2, 1.2))
    },
    "training": Suite(
        "A training step, with enable()",
        [
            Case(name, partial(training.step, name=name), model.kind, tolerance=2e-2)
            for name, model in training.MODELS.items()
        ],
        [
            Target(BEST_TORCH, 1.4, 1.2, ("classifier",)),
            Target(BEST_TORCH, 1.25, 1, ("modern",)),
            Target(BEST_TORCH, 2, 1.4, ("dense",)),
            Target(BEST_TORCH, 2, 1.4, ("resampling",)),
        ],
        also=("gradops last",),
        keeps_memory=True,
    ),
    "autocast": Suite(
        "A training step under bfloat16 autocast on both sides, with enable()",
        [
            Case(name, partial(training.step, name=name, bfloat16=True), tolerance=1e-1)
            for name in ("ResNet-18", "ResNet-50", "MobileNetV2", "U-Net, 2-D")
        ],
        [Target(BEST_TORCH, 1.25, 1.05)],
        also=("gradops last",),
        keeps_memory=True,
    ),
    "eval": Suite(
        "Inference at batch 1, with enable()",
        [
            Case(name, partial(training.infer, name=name), tolerance=2e-2)
            for name in ("ResNet-18", "MobileNetV2", "RegNetY", "EfficientNet-B0")
        ],
        [Target(BEST_TORCH, 1.15, 0.98)],
        also=("gradops last",),
        keeps_memory=True,
    ),
    "compiled": Suite(
        "A training step under torch.compile, with enable()",
        [
            Case(name, partial(training.step, name=name, compiled=True), tolerance=2e-2)
            for name in ("ResNet-18",)  # PyTorch 2.13 alone fails on the compiled 2-D U-Net
        ],
        [Target(TORCH)],
        keeps_memory=True,
    ),
}

# Each topic's suites, and the studies of studies.py.
TOPICS = {
    "pytorch": "training autocast eval compiled memory overhead",
    "jax": "flax keras jax-loops",
    "enabled": "narrow random planes norms layer-norm linear resampling grid",
    "scatters": "take indexing graphs",
    "weight-gradient": "weights activations neighbours channels-last direct algorithms "
    "per-sample tiny",
    "products": "pointwise one-core",
    "dtypes": "float64 complex64 float16 bfloat16 bfloat16-last",
    "other-passes": "forward forward-auto forward-channels-last input input-auto "
    "input-channels-last transposed",
    "shapes": "depthwise depthwise-first depthwise-last long-filters one-channel unusual",
    "prepared": "inference other-sizes fused onnx classify",
    "padding": "pad pad-backward small-planes modes-backward",
    "pooling": "pool pool-backward unpool unpool-backward",
    "points": "interpolate interpolate-backward interpolate-thin group group-backward sampling "
    "fpsample three-nn knn",
    "limits": "workspace growth scaling accuracy",
}
