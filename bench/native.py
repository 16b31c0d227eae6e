"""Builds and drives the two compiled helpers: the machine's limits, and native oneDNN."""

import ctypes
import os
import struct
import subprocess
from functools import cache
from pathlib import Path

import numpy as np

import gradops
from bench.layers import Layer

HERE = Path(__file__).parent
BUILD = HERE.parent / "build" / "bench"
ISA_FLAGS = {
    "avx2": ["-DVECTOR_BYTES=32", "-mavx2", "-mfma"],
    "avx512": ["-DVECTOR_BYTES=64", "-mavx512f"],
    "avx512_bf16": ["-DVECTOR_BYTES=64", "-mavx512f"],
}


def build(onednn: Path | None) -> None:
    BUILD.mkdir(parents=True, exist_ok=True)
    flags = ISA_FLAGS.get(gradops.info().isa, ["-DVECTOR_BYTES=16"])
    command = [
        os.environ.get("CC", "cc"),
        "-O2",
        "-fopenmp",
        "-ffp-contract=fast",
        "-shared",
        "-fPIC",
        *flags,
    ]
    subprocess.run([*command, HERE / "limits.c", "-o", BUILD / "limits.so"], check=True)
    if onednn:
        library = onednn.resolve() / "lib"
        command = [os.environ.get("CXX", "c++"), "-O2", "-std=c++17", f"-I{onednn}/include"]
        linking = [f"-L{library}", f"-Wl,-rpath,{library}", "-ldnnl"]
        subprocess.run(
            [*command, HERE / "onednn_peer.cpp", *linking, "-o", BUILD / "onednn_peer"], check=True
        )


@cache
def limits() -> ctypes.CDLL:
    library = ctypes.CDLL(str(BUILD / "limits.so"))
    library.multiply_add.argtypes, library.multiply_add.restype = [ctypes.c_long], ctypes.c_double
    library.copy.argtypes, library.copy.restype = (
        [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_long],
        None,
    )
    return library


class OneDnn:
    """A running onednn_peer, which times itself."""

    def __init__(self, layer: Layer, grad_output: np.ndarray, input: np.ndarray) -> None:
        self.process = subprocess.Popen(
            [BUILD / "onednn_peer"], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        lines = (
            layer.input_shape,
            layer.output_shape,
            layer.weight_shape,
            layer.stride,
            layer.padding,
            layer.dilation,
        )
        text = "".join(" ".join(map(str, line)) + "\n" for line in lines)
        answer = self.ask(
            text.encode() + input.tobytes() + grad_output.tobytes(), 4 * np.prod(layer.weight_shape)
        )
        self.result = np.frombuffer(answer, np.float32).reshape(layer.weight_shape)

    def ask(self, question: bytes, size: int) -> bytes:
        self.process.stdin.write(question)
        self.process.stdin.flush()
        return self.process.stdout.read(size)

    def __call__(self) -> np.ndarray:
        return self.result

    def seconds(self) -> float:
        return struct.unpack("d", self.ask(b"t", 8))[0]

    def __del__(self) -> None:
        self.process.communicate()
