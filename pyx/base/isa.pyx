# Picks the kernels, once, when the library loads.

from libc.stdint cimport int32_t
from libc.stdio cimport snprintf
from libc.stdlib cimport getenv
from libc.string cimport strcmp

cimport pyx.base.numbers
from gradops.capi cimport GRADOPS_ERROR_VALUE, GRADOPS_FLOAT64, GRADOPS_OK
from pyx.base.call cimport fail
from pyx.base.dtypes cimport part_dtype


cdef extern from "glue/runtime.h" nogil:
    ctypedef struct InstructionSet:
        char *name
        const Kernels *singles
        const Kernels *doubles

    const InstructionSet *instruction_set_at(int index)

cdef const InstructionSet *chosen
cdef char complaint[256]


cdef void choose_instruction_set() noexcept nogil:
    global chosen
    cdef const char *wanted = getenv("GRADOPS_ISA")
    cdef const char *name
    cdef int at = 0, length = 0
    cdef char names[64]
    while instruction_set_at(at):
        name = instruction_set_at(at).name
        if not wanted or not wanted[0] or strcmp(wanted, name) == 0:
            chosen = instruction_set_at(at)
        length += snprintf(&names[length], sizeof(names) - length, ", %s", name)
        at += 1
    if not chosen:
        snprintf(
            complaint, sizeof(complaint),
            "GRADOPS_ISA is '%.100s', expected one that this CPU has: %s", wanted, &names[2],
        )


cdef int check_instruction_set() noexcept nogil:
    return GRADOPS_OK if chosen else fail(GRADOPS_ERROR_VALUE, "%s", complaint)


cdef const Kernels *kernels_for(int dtype) noexcept nogil:
    """The kernels in whose precision a float dtype is summed."""
    return chosen.doubles if part_dtype(dtype) == GRADOPS_FLOAT64 else chosen.singles


cdef public const char *isa_name "gradops_isa"() noexcept nogil:
    return NULL if check_instruction_set() else chosen.name


cdef public const char *available_isa "gradops_available_isa"(int32_t index) noexcept nogil:
    return instruction_set_at(index).name if instruction_set_at(index) else NULL
