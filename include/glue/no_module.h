/* Makes a Cython module's init function static. The compiler then drops it, and with it all the
 * set-up code that would need Python. */
#undef PyMODINIT_FUNC
#define PyMODINIT_FUNC static PyObject *

/* Part of that code, which Cython leaves global in each module that has memoryviews. */
#pragma weak __Pyx_ApplySequenceOrMappingFlag
