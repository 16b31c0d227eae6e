# Picks the kernels and the tuning record, once, when the library loads.

from libc.stdint cimport int32_t
from libc.stdio cimport snprintf
from libc.stdlib cimport getenv
from libc.string cimport strcmp

from gradops.capi cimport GRADOPS_ERROR_VALUE, GRADOPS_FLOAT64, GRADOPS_OK
from pyx.base.dtypes cimport part_dtype
from pyx.headers cimport InstructionSet, count_usable_sets, fail, instruction_sets


cdef InstructionSet *chosen
cdef Kernels paired  # the table of floats, with a product of pairs in place of its own
cdef int usable_sets
cdef char complaint[256]


cdef void choose_instruction_set() noexcept nogil:
    global chosen, paired, usable_sets
    cdef const char *wanted = getenv("GRADOPS_ISA")
    cdef int at, length = 0
    cdef char names[64]
    usable_sets = count_usable_sets()
    for at in range(usable_sets):
        if not wanted or not wanted[0] or strcmp(wanted, instruction_sets[at].name) == 0:
            chosen = &instruction_sets[at]
        length += snprintf(&names[length], sizeof(names) - length, ", %s", available_isa(at))
    if chosen:
        paired = chosen.singles[0]
        paired.multiply = paired.dot_pairs if chosen.dots_pairs else paired.multiply_pairs
        paired.multiply_sparse = NULL
    else:
        snprintf(
            complaint, sizeof(complaint),
            "GRADOPS_ISA is '%.100s', expected one that this CPU has: %s", wanted, &names[2],
        )


cdef int check_instruction_set() noexcept nogil:
    return GRADOPS_OK if chosen else fail(GRADOPS_ERROR_VALUE, "%s", complaint)


cdef const Kernels *kernels_for(int dtype) noexcept nogil:
    """The kernels in whose precision a float dtype is summed."""
    return chosen.doubles if part_dtype(dtype) == GRADOPS_FLOAT64 else chosen.singles


cdef const Kernels *kernels_for_pairs() noexcept nogil:
    return &paired


cdef Tuning *tuning() noexcept nogil:
    return &chosen.tuning


cdef public const char *isa_name "gradops_isa"() noexcept nogil:
    return NULL if check_instruction_set() else chosen.name


cdef public const char *available_isa "gradops_available_isa"(int32_t index) noexcept nogil:
    return instruction_sets[index].name if 0 <= index < usable_sets else NULL
