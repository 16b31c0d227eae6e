"""Sums a weight gradient over a batch that never has to fit in memory.

The gradient is a sum over samples, so each chunk of the batch gives a small partial result.
"""

import dask.array as da
import numpy as np
from distributed import Client, LocalCluster

import gradops


def weight_gradient(grad_output: da.Array, input: da.Array, kernel: int) -> da.Array:
    """Both arrays are chunked along the batch axis alone, in the same way."""

    def one_chunk(grad_output: np.ndarray, input: np.ndarray) -> np.ndarray:
        # Dask runs the chunks in parallel already.
        return gradops.conv_backward_weights(
            grad_output, input, kernel, padding="same", num_threads=1
        )[None]

    partial = da.blockwise(
        one_chunk,
        "nocij",
        grad_output,
        "nohw",
        input,
        "nchw",
        concatenate=True,
        new_axes={"i": kernel, "j": kernel},
        adjust_chunks={"n": 1},
        meta=np.empty((0,) * 5, input.dtype),
    )
    return partial.sum(0)


def main() -> None:
    rng = da.random.default_rng(0)  # da.from_zarr would read real data the same way
    input = rng.standard_normal((256, 16, 32, 32), chunks=(32, -1, -1, -1), dtype=np.float32)
    grad_output = rng.standard_normal((256, 24, 32, 32), chunks=(32, -1, -1, -1), dtype=np.float32)
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, dashboard_address=None) as cluster,
        Client(cluster),
    ):
        gradient = weight_gradient(grad_output, input, 3).compute()
        whole = gradops.conv_backward_weights(
            grad_output.compute(), input.compute(), 3, padding="same"
        )
    print(f"gradient of shape {gradient.shape} from {input.numblocks[0]} chunks")
    difference = np.abs(gradient - whole).max() / np.abs(whole).max()
    print(f"relative difference from one call: {difference:.1e}")


if __name__ == "__main__":
    main()
