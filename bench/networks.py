"""Whole networks at batch 1, as ONNX files that examples/run_onnx.py and ONNX Runtime both run."""

import runpy
import tempfile
import warnings
from pathlib import Path

from bench import training
from bench.inference import EXAMPLES, threads
from bench.workloads import Run, data

# Each has the side of its image.
NETWORKS = {"ResNet-50": 224, "MobileNetV2": 224, "EfficientNet-B0": 224, "U-Net, 2-D": 128}


def export(name: str, path: Path, folds_norms: bool = True) -> None:
    """The file takes any batch and image size."""
    import torch

    network, input = training.for_inference("PyTorch", name)
    with warnings.catch_warnings(action="ignore"):  # of tracing, and of the exporter's age
        torch.onnx.export(
            network,
            (input,),
            path,
            input_names=["input"],
            dynamic_axes={"input": [0, 2, 3]},
            do_constant_folding=folds_norms,
            dynamo=False,
        )


def network(library: str, name: str) -> Run:
    """ONNX Runtime has its default level of optimisation, which is the highest. It is told the
    image's size, so that it can plan its memory."""
    input = data((1, 3, NETWORKS[name], NETWORKS[name]))
    with tempfile.TemporaryDirectory() as folder:
        export(name, path := Path(folder, "network.onnx"))
        if library == "gradops":
            ours = runpy.run_path(str(EXAMPLES / "run_onnx.py"))["Network"](str(path))
            return lambda: ours(input)
        import onnxruntime

        settings = onnxruntime.SessionOptions()
        settings.intra_op_num_threads = threads()
        for axis, size in enumerate((1, *input.shape[2:]), 1):
            settings.add_free_dimension_override_by_name(f"input_dynamic_axes_{axis}", size)
        session = onnxruntime.InferenceSession(path, settings)
    return lambda: session.run(None, {"input": input})[0]
