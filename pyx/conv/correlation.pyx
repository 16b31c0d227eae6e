from pyx.base.boxes cimport box_at, count_boxes, crop_to_box
from pyx.base.copy cimport load_view, store_view
from pyx.base.numbers cimport ceil_div
from pyx.base.reduction cimport add_sums
from pyx.base.view cimport GROUP, INNER, OUTER, SAMPLE, crop


cdef int64_t count_blocks(const Correlation *whole, const Blocking *blocking) noexcept nogil:
    return (
        whole.result.shape[SAMPLE]
        * ceil_div(whole.result.shape[GROUP], blocking.groups)
        * ceil_div(whole.result.shape[INNER], blocking.columns)
        * count_boxes(&blocking.rows)
    )


cdef void take_share(
    Share *share, const Correlation *whole, const Blocking *blocking, int64_t block
) noexcept nogil:
    cdef const int64_t *shape = &whole.result.shape[0]
    cdef int64_t row_blocks = count_boxes(&blocking.rows)
    cdef int64_t column_blocks = ceil_div(shape[INNER], blocking.columns)
    cdef int64_t group_blocks = ceil_div(shape[GROUP], blocking.groups)
    cdef int64_t number = block // row_blocks
    cdef int64_t column = number % column_blocks * blocking.columns
    cdef int64_t group = number // column_blocks % group_blocks * blocking.groups
    cdef int64_t columns = min(blocking.columns, shape[INNER] - column)
    share.filter_number = number
    share.rows = box_at(&blocking.rows, block % row_blocks)
    share.part = whole[0]

    cdef Correlation *part = &share.part
    cdef View *views[4]
    views[:] = [&part.result, &part.addend, &part.source, &part.filter]
    cdef int at
    for at in range(4):
        crop(views[at], SAMPLE, number // column_blocks // group_blocks, 1)
        crop(views[at], GROUP, group, min(blocking.groups, shape[GROUP] - group))
    for at in range(2):
        crop(views[at], INNER, column, columns)
        crop_to_box(views[at], OUTER, &share.rows)
    crop(&part.source, OUTER, share.rows.start[0], share.rows.size[0])
    crop(&part.filter, OUTER, column, columns)
    for at in range(3):
        part.origin[at] += share.rows.start[1 + at] * part.result_step[at]


cdef void store_share(
    const Kernels *kernels, const Share *share, const View *sums, int64_t size, char *spare
) noexcept nogil:
    """Writes out sums that span `size` bytes, after adding the addend at their precision."""
    cdef View addend = sums[0]
    if share.part.adds:
        addend.data = spare
        load_view(kernels, &addend, &share.part.addend)
        add_sums(sums.data, spare, size, kernels.itemsize, -1 if share.part.subtracts else 1)
    store_view(kernels, &share.part.result, sums)
