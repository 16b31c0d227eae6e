# Fills the table of one axis for one block. A table of the whole axis could outgrow the arrays.
#
# Inputs and outputs are the forward pass's. In a gradient, the inputs are the results.

from libc.stdint cimport int32_t

from pyx.base.dtypes cimport store_value
from pyx.base.numbers cimport clip
from pyx.resample.modes cimport Axis, window_of


cdef enum:
    MOST_WEIGHTS = 6  # for each cell of the longer side


cdef int64_t table_bytes(int64_t extent) noexcept nogil:
    """A table needs lists of the outputs' windows, one window's weights, and its own entries."""
    return extent * (
        sizeof(Range) + sizeof(double) + MOST_WEIGHTS * sizeof(double) + sizeof(Window)
    )


cdef int64_t first_output_past(const Axis *axis, int64_t input, bint wholly) noexcept nogil:
    """The first output whose window ends after an input, or even starts after it."""
    cdef int64_t middle, low = 0, high = axis.outputs
    cdef Range window
    while low < high:
        middle = low + (high - low) // 2
        window = window_of(axis, middle)
        if (window.first if wholly else window.end) > input:
            high = middle
        else:
            low = middle + 1
    return low


cdef Range sources_of(const Resampler *r, int axis, Range results) noexcept nogil:
    """All that these results read. A gradient's may read nothing."""
    cdef const Axis *a = &r.axes[axis]
    if not a.mode:
        return results
    if not r.is_gradient:
        return Range(window_of(a, results.first).first, window_of(a, results.end - 1).end)
    return Range(
        first_output_past(a, results.first, False), first_output_past(a, results.end - 1, True)
    )


cdef void list_windows(Table *table, const Range *of_outputs, bint is_gradient) noexcept nogil:
    """`of_outputs` counts from the first input, as the table does."""
    cdef int64_t result, sources = table.sources.end - table.sources.first
    cdef Range window = Range(0, 0)
    table.terms = 0
    for result in range(table.results.end - table.results.first):
        if is_gradient:
            while window.first < sources and of_outputs[window.first].end <= result:
                window.first += 1
            while window.end < sources and of_outputs[window.end].first <= result:
                window.end += 1
        else:
            window = of_outputs[result]
        table.windows[result] = Window(
            <int32_t>window.first, <int32_t>(window.end - window.first), <int32_t>table.terms,
            False,
        )
        table.terms += window.end - window.first


cdef void fill_table(
    const Resampler *r, const Axis *axis, Table *table, Range *of_outputs, double *weights
) noexcept nogil:
    cdef Range outputs = table.sources if r.is_gradient else table.results
    cdef Range window, inputs = table.results if r.is_gradient else table.sources
    cdef int64_t output, input, length = inputs.end - inputs.first
    for output in range(outputs.end - outputs.first):
        window = window_of(axis, outputs.first + output)
        of_outputs[output] = Range(
            clip(window.first - inputs.first, 0, length), clip(window.end - inputs.first, 0, length)
        )
    list_windows(table, of_outputs, r.is_gradient)
    if not axis.is_weighted:  # all windows share one run of ones
        for input in range(table.sources.end - table.sources.first):
            store_value(table.weights, input, r.kernels.dtype, 1)
        for output in range(table.results.end - table.results.first):
            table.windows[output].weights = 0
        return
    cdef Window *row
    for output in range(outputs.end - outputs.first):
        window = of_outputs[output]
        axis.mode(
            axis, outputs.first + output,
            Range(inputs.first + window.first, inputs.first + window.end), weights,
        )
        for input in range(window.first, window.end):
            row = &table.windows[input if r.is_gradient else output]
            row.has_zeros |= weights[input - window.first] == 0
            store_value(
                table.weights, row.weights + (output if r.is_gradient else input) - row.first,
                r.kernels.dtype, weights[input - window.first],
            )


cdef void update_table(
    Table *table, const Resampler *r, int axis, Range results, Range sources, char *stages
) noexcept nogil:
    """A thread keeps its table, which the next block often shares."""
    cdef Range *of_outputs = <Range *>(stages + r.lists_at[axis])
    cdef double *weights = <double *>(of_outputs + r.extents[axis])
    if (
        table.results.end != results.end or table.results.first != results.first
        or table.sources.end != sources.end or table.sources.first != sources.first
    ):
        table.results, table.sources = results, sources
        table.weights = <char *>(weights + r.extents[axis])
        table.windows = <Window *>(weights + (1 + MOST_WEIGHTS) * r.extents[axis])
        fill_table(r, &r.axes[axis], table, of_outputs, weights)
