"""The spatial axes of a pool or a resize: the last ones, or those before the channels."""

from typing import Any

import numpy as np

from gradops._base.arguments import Shape, flag, per_axis
from gradops._core import Operation


class _ChannelsLast(Operation):
    """The engine works on the last axes, so it gets views with the channels moved before those."""

    def __init__(self, name: str, /, **parameters: Any) -> None:
        self._channel_axis = -parameters["spatial_dims"] - 1

    def run(self, tensors: Any, *options: Any, **named: Any) -> None:
        moved = [
            np.moveaxis(array, -1, max(self._channel_axis, -array.ndim))
            if np.ndim(array)
            else array
            for array in tensors
        ]
        try:
            super().run(moved, *options, **named)
        except (IndexError, ValueError) as error:
            error.args = (f"{error} (counting the channel axis before the spatial ones)",)
            raise


class Axes:
    """Which axes of a call's arrays are spatial."""

    def __init__(self, count: int, channels_last: Any) -> None:
        self.count, self._last = count, flag(channels_last, "channels_last")

    def split(self, sizes: Shape, name: str) -> tuple[Shape, Shape, Shape]:
        """The sizes before the spatial axes, on them, and after them."""
        if not self._last:
            return sizes[: -self.count], sizes[-self.count :], ()
        if len(sizes) <= self.count:
            raise ValueError(
                f"{name} has shape {sizes}, expected {self.count} spatial axes and then channels"
            )
        return sizes[: -self.count - 1], sizes[-self.count - 1 : -1], sizes[-1:]

    def window(self, kernel_size: Any, stride: Any, padding: Any, ceil_mode: Any) -> dict[str, Any]:
        """The parameters that every pool has."""
        kernel = per_axis(kernel_size, self.count, "kernel_size")
        return {
            "kernel": kernel,
            "stride": kernel if stride is None else per_axis(stride, self.count, "stride"),
            "padding": per_axis(padding, self.count, "padding"),
            "ceil_mode": flag(ceil_mode, "ceil_mode"),
        }

    def operation(self, name: str, **parameters: Any) -> Operation:
        kind = _ChannelsLast if self._last else Operation
        return kind(name, spatial_dims=self.count, **parameters)
