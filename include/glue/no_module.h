/* Included before each engine module. It makes the module's init function static. The compiler
 * then drops it, and with it all the set-up code that would need Python. */
#define PyMODINIT_FUNC static PyObject *

/* Part of that code, which Cython leaves global in each module that has memoryviews. */
#pragma weak __Pyx_ApplySequenceOrMappingFlag

/* generate.py puts this where Cython would raise. Outside that code, it stops the build. */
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
