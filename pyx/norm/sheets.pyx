# A sheet is a tensor seen as a matrix: its first axes count the rows, and the others the columns.

from pyx.base.axis_list cimport AxisList, add_axis, start_list, take_run
from pyx.base.copy cimport load_view, store_view
from pyx.base.dtypes cimport itemsize_of
from pyx.base.view cimport CHANNEL, X, Z, View, c_order, packed, scalar_view


cdef void list_axes(AxisList *axes, const Tensor *tensor, int first, int end) noexcept nogil:
    cdef int axis
    start_list(axes, 1)
    for axis in reversed(range(first, end)):
        add_axis(axes, tensor, axis)


cdef MoveSide area_in_place(const Tensor *tensor, int row_axes, Area area) noexcept nogil:
    """Its data is NULL, unless the rows are evenly spaced and the columns adjacent."""
    cdef AxisList rows, columns
    cdef MoveSide side
    cdef int64_t itemsize = itemsize_of(tensor.dtype)
    list_axes(&rows, tensor, 0, row_axes)
    list_axes(&columns, tensor, row_axes, tensor.ndim)
    side.data, side.dtype, side.strides[:] = NULL, tensor.dtype, [0, rows.strides[0][0], itemsize]
    if rows.count <= 1 and columns.count == (columns.strides[0][0] == itemsize):
        side.data = tensor.data + area.row * side.strides[1] + area.column * itemsize
    return side


cdef void move_area(
    const Kernels *kernels, const Tensor *tensor, int row_axes, Area area, Direction direction,
    char *stage, char *spare,
) noexcept nogil:
    """Copies between a sheet and a stage of reals without gaps. Only ADD needs `spare`."""
    if direction == ADD:
        move_area(kernels, tensor, row_axes, area, LOAD, spare, NULL)
        kernels.add(stage, spare, area.rows * area.columns)
    cdef AxisList rows, columns
    cdef View some_rows, cells, staged
    cdef int64_t row = 0, column, height, width
    list_axes(&rows, tensor, 0, row_axes)
    list_axes(&columns, tensor, row_axes, tensor.ndim)
    while row < area.rows:
        some_rows, column = scalar_view(tensor.data, tensor.dtype), 0
        height = take_run(&some_rows, Z, &rows, 0, area.row + row, area.rows - row)
        while column < area.columns:
            cells = some_rows
            width = take_run(&cells, X, &columns, 0, area.column + column, area.columns - column)
            staged = packed(cells, c_order(X), kernels.dtype, stage)
            staged.data += (row * area.columns + column) * kernels.itemsize
            staged.strides[Z] = area.columns * kernels.itemsize
            staged.strides[CHANNEL] = staged.strides[Z] * staged.shape[Z]
            if direction == LOAD:
                load_view(kernels, &staged, &cells)
            else:
                store_view(kernels, &cells, &staged)
            column += width
        row += height
