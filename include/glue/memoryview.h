/* Typed memoryviews that need no Python. The files of this folder are all that depends on
 * Cython's internals, and are why the build pins Cython 3.3. */
#ifndef GRADOPS_MEMORYVIEW_H
#define GRADOPS_MEMORYVIEW_H

/* A slice whose owner is None is not reference counted. */
#define BORROW(pointer, ...)                                                                       \
    ((__Pyx_memviewslice){                                                                         \
        (struct __pyx_memoryview_obj *)Py_None, (char *)(pointer), __VA_ARGS__, {-1, -1, -1, -1}})

#define BORROW_ROWS(pointer, rows, length)                                                         \
    BORROW(pointer, {rows, length}, {(length) * sizeof *(pointer), sizeof *(pointer)})
#define BORROW_GRID(pointer, shape, strides)                                                       \
    BORROW(pointer, {(shape)[0], (shape)[1], (shape)[2], (shape)[3]},                              \
           {(strides)[0], (strides)[1], (strides)[2], (strides)[3]})

#endif
