"""gradops for JAX: it becomes the CPU lowering of `lax.conv_general_dilated`."""

try:
    import jax as _jax  # noqa: F401
except ModuleNotFoundError as error:
    if error.name != "jax":
        raise
    raise ModuleNotFoundError(
        "gradops.jax needs JAX: pip install 'jax>=0.10'", name="jax"
    ) from error

from gradops.jax._enable import disable, enable, report

__all__ = ["disable", "enable", "report"]
