"""gradops for JAX: it becomes the CPU lowering of the convolution and the max pool."""

from gradops import _frameworks

if not _frameworks.runner_is_starting():
    _frameworks.load("jax", "JAX", "0.10", "0.10")

    from gradops.jax._enable import disable, enable, report

__all__ = ["disable", "enable", "report"]
