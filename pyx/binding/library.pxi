# What the library says of itself, and the hooks of the tests and benchmarks.

from pyx.headers cimport (
    gradops_private_adopt_openmp, gradops_private_force_method, gradops_private_method,
    gradops_private_plan_for, gradops_private_stop_spinning, gradops_private_tuning,
)


def version():
    return capi.gradops_version().decode()


def isa():
    cdef const char *name = capi.gradops_isa()
    if not name:
        check(capi.GRADOPS_ERROR_VALUE)
    return name.decode()


def available_isas():
    names = []
    while capi.gradops_available_isa(len(names)):
        names.append(capi.gradops_available_isa(len(names)).decode())
    return tuple(names)


def cpu():
    """The name of the CPU's record, and whether that was fitted."""
    return capi.gradops_cpu().decode(), bool(gradops_private_tuning().is_fitted)


def peers():
    return gradops_private_tuning().peers


def plan_for(int index):
    """For the tables of methods: returns the name of a record, or None after the last."""
    cdef const char *name = gradops_private_plan_for(index)
    return name.decode() if name else None


def max_threads():
    return capi.gradops_max_threads()


def adopt_openmp(const char *library):
    """From now on, uses the OpenMP runtime of a library that is loaded already."""
    with nogil:
        gradops_private_adopt_openmp(library)


def stop_spinning():
    with nogil:
        gradops_private_stop_spinning()


def tensor_names(str operator_name):
    cdef const Operator *row = row_of(operator_name)
    return [row.arguments[at].name.decode() for at in range(row.count)]


def methods():
    names = []
    while gradops_private_method(len(names)):
        names.append(gradops_private_method(len(names)).decode())
    return names


def force_method(name):
    """For tests and benchmarks: new plans use this method, or else fail. None ends that."""
    gradops_private_force_method(-1 if name is None else methods().index(name))


def swap_costs(costs=None):
    """For the benchmark that fits them: returns the planner's costs, and maybe replaces them."""
    old = <dict>gradops_private_tuning().cycles
    if costs is not None:
        gradops_private_tuning().cycles = costs
        gradops_private_force_method(-1)  # which drops the plans
    return old
