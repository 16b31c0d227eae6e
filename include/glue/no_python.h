/* Included before each engine module, so that it needs no Python when it runs. */

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <stdlib.h>

/* The module's init function is static. The compiler then drops it, and all the set-up code. */
#undef PyMODINIT_FUNC
#define PyMODINIT_FUNC static PyObject *

/* Stand-ins for the names that prange and typed memoryviews mention. Any other use of Python fails
 * the link. */
#define PyEval_SaveThread() NULL
#define PyEval_RestoreThread(state) ((void)(state))
#define PyGILState_Ensure() PyGILState_LOCKED
#define PyGILState_Release(state) ((void)(state))
#define PyThreadState_Swap(state) (state)
#define Py_Version 0x030B0000

/* A memoryview whose owner is None, as all of ours are, never reaches the three functions. */
#undef Py_None
#define Py_None ((PyObject *)sizeof(PyObject))
#define _Py_IncRef(object) abort()
#define _Py_DecRef(object) abort()
#undef Py_FatalError
#define Py_FatalError(message) abort()

/* generate.py puts this where Cython would raise. Outside the set-up code, it stops the build. */
#define CAN_RAISE(line)                                                                            \
    {                                                                                              \
        void raise_##line(void) __attribute__((error("Cython line " #line " can raise")));         \
        raise_##line();                                                                            \
    }

/* Gives `room` as the place for a struct of `size` bytes, or stops the build. */
#define ROOM_FOR(room, size)                                                                       \
    ({                                                                                             \
        _Static_assert((size) <= sizeof(room), "this struct has outgrown its room");               \
        (void *)(room);                                                                            \
    })
