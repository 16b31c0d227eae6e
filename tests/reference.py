"""The operators' definitions, in plain NumPy and double precision."""

import itertools
from dataclasses import dataclass

import numpy as np


def wide(array):
    array = np.asarray(array)
    return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64)


@dataclass(frozen=True)
class Layer:
    samples: int
    inputs: int
    outputs: int
    size: tuple
    kernel: tuple
    stride: tuple = None
    padding: tuple = None
    dilation: tuple = None
    groups: int = 1

    def __post_init__(self):
        for name, default in (("stride", 1), ("padding", (0, 0)), ("dilation", 1)):
            if getattr(self, name) is None:
                object.__setattr__(self, name, (default,) * len(self.size))

    @property
    def axes(self):
        return list(
            zip(self.size, self.kernel, self.stride, self.padding, self.dilation, strict=True)
        )

    @property
    def geometry(self):
        return {name: getattr(self, name) for name in ("stride", "padding", "dilation", "groups")}

    @property
    def input_shape(self):
        return (self.samples, self.inputs, *self.size)

    @property
    def output_shape(self):
        out = [(size + sum(pad) - d * (k - 1) - 1) // s + 1 for size, k, s, pad, d in self.axes]
        return (self.samples, self.outputs, *out)

    @property
    def weight_shape(self):
        return (self.outputs, self.inputs // self.groups, *self.kernel)

    def grouped(self, array, axis=1):
        shape = array.shape
        return array.reshape(
            *shape[:axis], self.groups, shape[axis] // self.groups, *shape[axis + 1 :]
        )

    def taps(self):
        """Each tap, with the output positions and the input cells that it joins."""
        for tap in itertools.product(*map(range, self.kernel)):
            positions, cells = [], []
            for at, out, (size, _, s, pad, d) in zip(
                tap, self.output_shape[2:], self.axes, strict=True
            ):
                read = np.arange(out) * s + at * d - pad[0]
                (met,) = np.nonzero((read >= 0) & (read < size))
                first, start = (met[0], read[met[0]]) if len(met) else (0, 0)
                positions.append(slice(first, first + len(met)))
                cells.append(slice(start, start + len(met) * s, s))
            yield (..., *tap), (..., *positions), (..., *cells)


def flat(array):
    """(N, G, C, cells)"""
    return array.reshape(*array.shape[:3], int(np.prod(array.shape[3:])))


def conv_backward_weights(layer, grad_output, input, per_sample=False):
    grad_output, input = layer.grouped(wide(grad_output)), layer.grouped(wide(input))
    samples = (layer.samples,) if per_sample else ()
    result = np.zeros(samples + layer.weight_shape, input.dtype)
    for tap, positions, cells in layer.taps():
        products = flat(grad_output[positions]) @ flat(input[cells]).conj().swapaxes(2, 3)
        result[tap] = (products if per_sample else products.sum(0)).reshape(result[tap].shape)
    return result


def conv(layer, input, weight):
    input, weight = layer.grouped(wide(input)), layer.grouped(wide(weight), 0)
    result = layer.grouped(np.zeros(layer.output_shape, input.dtype))
    for tap, positions, cells in layer.taps():
        result[positions] += (weight[tap] @ flat(input[cells])).reshape(result[positions].shape)
    return result.reshape(layer.output_shape)


def conv_backward_input(layer, grad_output, weight):
    grad_output, weight = layer.grouped(wide(grad_output)), layer.grouped(wide(weight), 0)
    result = layer.grouped(np.zeros(layer.input_shape, weight.dtype))
    for tap, positions, cells in layer.taps():
        products = weight[tap].conj().swapaxes(1, 2) @ flat(grad_output[positions])
        result[cells] += products.reshape(result[cells].shape)
    return result.reshape(layer.input_shape)


def padded_cells(shape, padding):
    """The input cell of each padded cell, as an index."""
    cells = []
    for back, (low, high) in enumerate(zip(padding[::2], padding[1::2], strict=True), 1):
        size = shape[-back]
        cells.insert(0, np.clip(np.arange(size + low + high) - low, 0, size - 1))
    return (..., *np.ix_(*cells))


def replication_pad_backward(grad_output, shape, padding):
    result = np.zeros(shape, wide(grad_output).dtype)
    np.add.at(result, padded_cells(shape, padding), wide(grad_output))
    return result


def planes(array, axes):
    """(planes, cells)"""
    return array.reshape(int(np.prod(array.shape[:-axes])), int(np.prod(array.shape[-axes:])))


def max_unpool(input, indices, shape, axes):
    result = np.zeros(shape, input.dtype)
    for target, values, cells in zip(
        *(planes(a, axes) for a in (result, input, indices)), strict=True
    ):
        last = len(cells) - 1 - np.unique(cells[::-1], return_index=True)[1]
        target[cells[last]] = values[last]
    return result


def max_unpool_backward(grad_output, indices, axes, duplicates="all"):
    cells = planes(indices, axes).astype(np.int64)
    result = np.take_along_axis(planes(grad_output, axes), cells, 1)
    if duplicates == "last":
        order = np.arange(1, cells.size + 1).reshape(cells.shape)
        winners = max_unpool(order, cells, planes(grad_output, axes).shape, 1)
        result[np.take_along_axis(winners, cells, 1) != order] = 0
    return result.reshape(indices.shape)


def max_pool_backward(grad_output, indices, shape, axes):
    result = np.zeros(shape, wide(grad_output).dtype)
    cells = planes(indices, axes)
    np.add.at(
        planes(result, axes),
        (np.arange(len(cells))[:, None], cells),
        planes(wide(grad_output), axes),
    )
    return result


def neighbours_of(features, idx):
    """(B, N, 3, C)"""
    return wide(features)[np.arange(len(idx))[:, None, None], :, idx]


def three_interpolate(features, idx, weight):
    return np.einsum("bnic,bni->bcn", neighbours_of(features, idx), wide(weight))


def three_interpolate_backward(grad_output, idx, weight, m):
    terms = np.einsum("bcn,bni->bnic", wide(grad_output), wide(weight))
    result = np.zeros((len(idx), m, grad_output.shape[1]), terms.dtype)
    np.add.at(result, (np.arange(len(idx))[:, None, None], idx), terms)
    return result.swapaxes(1, 2)


def three_interpolate_backward_weight(grad_output, features, idx):
    return np.einsum("bcn,bnic->bni", wide(grad_output), neighbours_of(features, idx).conj()).real


def group_points(features, idx):
    return np.stack([cloud[:, cells] for cloud, cells in zip(features, idx, strict=True)])


def group_points_backward(grad_output, idx, m):
    result = np.zeros((*grad_output.shape[:2], m), wide(grad_output).dtype)
    for cloud, cells, values in zip(result, idx, wide(grad_output), strict=True):
        np.add.at(cloud, (slice(None), cells), values)
    return result


def squared_distances(target, source):
    return ((wide(target)[:, :, None] - wide(source)[:, None]) ** 2).sum(-1)


def knn(target, source, k):
    """Spare slots have index 0 and distance inf."""
    squared = squared_distances(target, source)
    spare = [(0, 0), (0, 0), (0, max(k - source.shape[1], 0))]
    idx = np.argsort(squared, axis=-1, kind="stable")[..., :k]
    distance = np.sqrt(np.take_along_axis(squared, idx, -1))
    return np.pad(distance, spare, constant_values=np.inf), np.pad(idx, spare)


def ball_query(target, source, radius, count, min_radius=0):
    distance = np.sqrt(squared_distances(target, source))
    inside = (distance == 0) | (min_radius <= distance) & (distance < radius)
    idx = np.zeros((*inside.shape[:2], count), int)
    for at in np.ndindex(inside.shape[:2]):
        found = np.flatnonzero(inside[at])[:count]
        idx[at] = found[0] if len(found) else 0
        idx[at][: len(found)] = found
    return idx


def farthest_point_sample(points, count, start=0):
    idx, nearest = np.zeros((len(points), count), int), np.inf
    idx[:, :1] = np.reshape(start, (-1, 1))
    for number in range(1, count):
        sample = np.take_along_axis(points, idx[:, number - 1, None, None], 1)
        nearest = np.minimum(nearest, squared_distances(sample, points)[:, 0])
        idx[:, number] = nearest.argmax(1)
    return idx


def _in_sets(array, groups):
    """(N, sets, channels of a set, cells), and the axes of one set. No groups is a batch norm."""
    samples, channels, *size = array.shape
    sets = groups or channels
    shape = samples, sets, channels // sets, int(np.prod(size))
    return wide(array).reshape(shape), (2, 3) if groups else (0, 2, 3)


def _by_channel(values, x, default):
    return default if values is None else wide(values).reshape(1, *x.shape[1:3], 1)


def norm(input, groups, weight, bias, eps=1e-5, statistics=None):
    x, axes = _in_sets(input, groups)
    mean, var = map(wide, statistics) if statistics else (x.mean(axes), x.var(axes))
    unit = (x - np.expand_dims(mean, axes)) / np.sqrt(np.expand_dims(var, axes) + eps)
    output = unit * _by_channel(weight, x, 1) + _by_channel(bias, x, 0)
    return output.reshape(input.shape), mean, var


def norm_backward(grad_output, input, groups, mean, var, weight, eps=1e-5, training=True):
    (g, axes), (x, _) = _in_sets(grad_output, groups), _in_sets(input, groups)
    inverse = 1 / np.sqrt(np.expand_dims(wide(var), axes) + eps)
    unit, u = (x - np.expand_dims(wide(mean), axes)) * inverse, g * _by_channel(weight, x, 1)
    if training:
        u = u - u.mean(axes, keepdims=True) - unit * (u * unit).mean(axes, keepdims=True)
    return (inverse * u).reshape(input.shape), (g * unit).sum((0, 3)).ravel(), g.sum((0, 3)).ravel()


def layer_norm(input, weight, bias, axes=1, eps=1e-5):
    """It is a group norm with one group, whose channels are the cells of the last axes."""
    rows = input.shape[:-axes]
    small = (None if values is None else values.ravel() for values in (weight, bias))
    output, mean, var = norm(input.reshape(int(np.prod(rows)), -1), 1, *small, eps)
    return output.reshape(input.shape), mean.reshape(rows), var.reshape(rows)


def layer_norm_backward(grad_output, input, mean, var, weight, axes=1, eps=1e-5):
    arrays = (np.reshape(array, (np.size(mean), -1)) for array in (grad_output, input, mean, var))
    g, x, *statistics = arrays
    found = norm_backward(g, x, 1, *statistics, None if weight is None else weight.ravel(), eps)
    return found[0].reshape(input.shape), *(sums.reshape(input.shape[-axes:]) for sums in found[1:])


def taken_backward(take, grad_output, indices, shape, axis):
    """Taking the cells' own numbers tells where each of the gradient's values belongs."""
    cells = np.ravel(take(np.arange(np.prod(shape)).reshape(shape), indices, axis))
    sums = np.zeros(np.prod(shape), wide(grad_output).dtype)
    np.add.at(sums, cells, wide(grad_output).ravel())
    return sums.reshape(shape)


def _keys_cubic(distance, a):
    near = (a + 2) * distance**3 - (a + 3) * distance**2 + 1
    far = a * (distance**3 - 5 * distance**2 + 8 * distance - 4)
    return np.where(distance < 1, near, np.where(distance < 2, far, 0))


def resizing(inputs, outputs, mode, align_corners=False, antialias=False):
    """The (outputs, inputs) matrix of one axis."""
    at, cells, scale = np.arange(outputs)[:, None], np.arange(inputs), inputs / outputs
    if inputs == outputs:
        return np.eye(inputs)
    if mode == "area":
        matrix = (cells >= at * inputs // outputs) & (cells * outputs < (at + 1) * inputs)
        return matrix / matrix.sum(1, keepdims=True)
    if mode.startswith("nearest"):
        half = (mode == "nearest-exact") / 2
        place = np.float32((at + half) * float(np.float32(scale)) - half) + np.float32(half)
        return 1.0 * (cells == np.minimum(place // 1, inputs - 1))
    if align_corners:
        scale = (inputs - 1) / (outputs - 1) if outputs > 1 else 0
    place = scale * at if align_corners and not antialias else scale * (at + 0.5) - 0.5
    if antialias:
        distance = np.abs(cells - place) / max(scale, 1)
        matrix = _keys_cubic(distance, -0.5) if mode == "cubic" else np.maximum(1 - distance, 0)
        return matrix / matrix.sum(1, keepdims=True)
    matrix = np.zeros((outputs, inputs))
    taps = np.floor(place).astype(int) + np.arange(-1, 3)
    distance = np.abs(taps - place)
    weights = _keys_cubic(distance, -0.75) if mode == "cubic" else np.maximum(1 - distance, 0)
    np.add.at(matrix, (at, taps.clip(0, inputs - 1)), weights)
    return matrix


def averaging(sizes, kernel_size, stride, padding, ceil_mode, count_include_pad):
    """Each axis's matrix of windows, and each output's divisor."""
    windows, divisors = [], np.ones(())
    for size, taps, step, pad in zip(sizes, kernel_size, stride, padding, strict=True):
        last = size + pad - taps + (step - 1) * ceil_mode
        starts = np.arange(-pad, min(last + 1, size), step)[:, None]
        windows.append(1.0 * ((starts <= np.arange(size)) & (np.arange(size) < starts + taps)))
        padded = np.minimum(size + pad - starts[:, 0], taps)
        divisors = np.multiply.outer(divisors, padded if count_include_pad else windows[-1].sum(1))
    return windows, divisors


def separable(array, matrices):
    """Applies a matrix to each of the last axes."""
    array = wide(array)
    for axis, matrix in enumerate(matrices, -len(matrices)):
        array = np.moveaxis(np.moveaxis(array, axis, -1) @ matrix.T, -1, axis)
    return array


def _grid_places(grid, sizes, padding, align_corners):
    """In cells, and their derivatives."""
    span, edge = sizes - align_corners, 0 if align_corners else -0.5
    place, slope = (grid + 1) * span / 2 + edge, np.broadcast_to(span / 2, grid.shape)
    if padding == "reflection":
        rest = np.abs(place - edge) % np.maximum(2 * span, 1)
        slope = np.where((rest > span) ^ (place < edge), -slope, slope)
        place = np.where(rest > span, 2 * span - rest, rest) + edge
    if padding == "zeros":
        return place, slope
    return place.clip(0, sizes - 1), slope * ((place > 0) & (place < sizes - 1))


def grid_sample(grad_output, input, grid, mode, padding, align_corners):
    """The output, and the gradients of the input and the grid."""
    g, x, sizes = (
        np.moveaxis(wide(grad_output), 1, -1),
        np.moveaxis(wide(input), 1, -1),
        np.array(input.shape[2:]),
    )
    place, slope = _grid_places(wide(grid)[..., ::-1], sizes, padding, align_corners)
    low = np.floor(place) if mode == "linear" else np.round(place)
    share = (place - low) * (mode == "linear")
    output, grad_input, grad_place = np.zeros_like(g), np.zeros_like(x), np.zeros_like(place)
    sample = np.arange(len(x)).reshape(-1, *[1] * len(sizes))
    for corner in np.ndindex(*[2 if mode == "linear" else 1] * len(sizes)):
        cell, shares = (low + corner).astype(int), np.where(corner, share, 1 - share)
        is_inside = ((cell >= 0) & (cell < sizes)).all(-1, keepdims=True)
        index = sample, *np.moveaxis(cell.clip(0, sizes - 1), -1, 0)
        weight = shares.prod(-1, keepdims=True) * is_inside
        output += weight * x[index]
        np.add.at(grad_input, index, weight * g)
        product = (is_inside * g * x[index].conj()).real.sum(-1) * (mode == "linear")
        for axis, side in enumerate(corner):
            grad_place[..., axis] += (2 * side - 1) * product * np.delete(shares, axis, -1).prod(-1)
    return (
        np.moveaxis(output, -1, 1),
        np.moveaxis(grad_input, -1, 1),
        (grad_place * slope)[..., ::-1],
    )
