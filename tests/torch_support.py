"""What the tests of enable() share. Each check is against plain PyTorch."""

import pytest
import torch
from support import pick

from gradops.torch import _internals, enable, report

aten, assert_close = torch.ops.aten, torch.testing.assert_close


def assert_same(
    work, ran=frozenset({"convolution", "convolution_backward"}), always=False, **tolerance
):
    """Does the work with and without gradops, and returns the report."""
    torch.manual_seed(0)
    expected = work()
    torch.manual_seed(0)
    with enable(always=always):
        assert_close(work(), expected, **tolerance)
    assert ran <= set(report().ran)
    return report()


def relaid(rng, shape, dtype):
    """Contiguous, channels-last, transposed or expanded."""
    tensor, axis = torch.randn(shape, dtype=dtype), int(rng.integers(len(shape)))
    return pick(
        rng,
        [
            tensor,
            tensor.movedim(1, -1).contiguous().movedim(-1, 1),
            tensor.mT.contiguous().mT,
            tensor.narrow(axis, 0, 1).expand(shape),
        ],
    )


def assert_same_call(name, *arguments, tolerance=1e-4):
    """Values, dtypes and strides. Returns the result."""
    operator = getattr(aten, _internals.ATEN_NAMES[name] if "prelu" in name else name)
    expected = operator(*arguments)
    with enable(always=True):
        result = operator(*arguments)
    assert report().ran == {name: 1} or name in _internals.TAKING_NAMES
    assert_close(result, expected, rtol=tolerance, atol=tolerance)
    for pair in zip(*(r if isinstance(r, tuple) else [r] for r in (result, expected)), strict=True):
        if pair[0] is not None:
            ours, theirs = (
                [s for s, n in zip(t.stride(), t.shape, strict=True) if n > 1] for t in pair
            )
            assert ours == theirs
    return result


def assert_same_error(work):
    with pytest.raises(RuntimeError) as plain:
        work()
    with enable(always=True), pytest.raises(RuntimeError) as enabled:
        work()
    assert str(enabled.value) == str(plain.value)


def assert_same_outcome(work, errors, **tolerance):
    """The same values, or else the same message from one of these errors."""

    def outcome():
        try:
            return work()
        except errors as error:
            return str(error)

    expected = outcome()
    with enable(always=True):
        found = outcome()
    if isinstance(expected, str):
        assert found == expected
    else:
        assert_close(found, expected, **tolerance)


def misaligned(tensor):
    """As the weights of a mapped file may be."""
    memory = bytearray(1) + tensor.contiguous().view(torch.uint8).numpy().tobytes()
    return torch.frombuffer(memory, dtype=tensor.dtype, offset=1).view(tensor.shape)
