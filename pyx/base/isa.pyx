# Picks the kernels and the CPU's record, once, when the library loads.

from libc.stdint cimport int32_t
from libc.stdio cimport snprintf
from libc.stdlib cimport getenv
from libc.string cimport strcmp

from gradops.capi cimport GRADOPS_ERROR_VALUE, GRADOPS_FLOAT64, GRADOPS_OK
from pyx.base.dtypes cimport part_dtype
from pyx.base.operator cimport forget_plans
from pyx.headers cimport (
    InstructionSet, amd_family, count_usable_sets, fail, instruction_sets, records,
)


cdef const InstructionSet *chosen
cdef Tuning *record
cdef Kernels paired  # the table of floats, with a product of pairs in place of its own
cdef int usable_sets
cdef char complaint[256]

ctypedef const char *(*NameAt)(int32_t index) noexcept nogil


cdef const char *record_name(int32_t index) noexcept nogil:
    return records[index].name


cdef int read_choice(const char *variable, NameAt name_at, int default) noexcept nogil:
    """Returns the index of the name that an environment variable holds. Complains of any other."""
    cdef const char *wanted = getenv(variable)
    cdef int at = 0, length = 0
    cdef char names[96]
    if not wanted or not wanted[0]:
        return default
    while name_at(at):
        if strcmp(wanted, name_at(at)) == 0:
            return at
        length += snprintf(&names[length], sizeof(names) - length, ", %s", name_at(at))
        at += 1
    snprintf(
        complaint, sizeof(complaint), "%s is '%.100s', expected one that this CPU can use: %s",
        variable, wanted, &names[2],
    )
    return default


cdef inline bint is_made_for(const Tuning *one, const InstructionSet *isa) noexcept nogil:
    return one.vector_bytes == isa.singles.lanes * isa.singles.itemsize


cdef void choose_instruction_set() noexcept nogil:
    global chosen, record, paired, usable_sets
    cdef int at = 0, nearest = 0
    usable_sets = count_usable_sets()
    chosen = &instruction_sets[read_choice("GRADOPS_ISA", available_isa, usable_sets - 1)]
    while records[at].name:
        if is_made_for(&records[at], chosen) and amd_family() >= records[at].least_amd_family:
            nearest = at
        at += 1
    record = &records[read_choice("GRADOPS_CPU", record_name, nearest)]
    paired = chosen.singles[0]
    paired.multiply = paired.dot_pairs if chosen.dots_pairs else paired.multiply_pairs
    paired.multiply_sparse, paired.dots_pairs = NULL, chosen.dots_pairs


cdef public const char *plan_for "gradops_private_plan_for"(int index) noexcept nogil:
    global chosen, record
    forget_plans()
    if records[index].name:
        chosen, record = &instruction_sets[0], &records[index]
        while not is_made_for(record, chosen):
            chosen += 1
    return records[index].name


cdef int check_instruction_set() noexcept nogil:
    return fail(GRADOPS_ERROR_VALUE, "%s", complaint) if complaint[0] else GRADOPS_OK


cdef const Kernels *kernels_for(int dtype) noexcept nogil:
    """The kernels in whose precision a float dtype is summed."""
    return chosen.doubles if part_dtype(dtype) == GRADOPS_FLOAT64 else chosen.singles


cdef const Kernels *kernels_for_pairs() noexcept nogil:
    return &paired


cdef Tuning *tuning() noexcept nogil:
    return record


cdef public const char *isa_name "gradops_isa"() noexcept nogil:
    return NULL if check_instruction_set() else chosen.name


cdef public const char *cpu_name "gradops_cpu"() noexcept nogil:
    return NULL if check_instruction_set() else record.name


cdef public const char *available_isa "gradops_available_isa"(int32_t index) noexcept nogil:
    return instruction_sets[index].name if 0 <= index < usable_sets else NULL
