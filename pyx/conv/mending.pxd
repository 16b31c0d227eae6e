from pyx.base.boxes cimport Box
from pyx.base.view cimport View
from pyx.conv.correlation cimport Correlation
from pyx.conv.method cimport Job, Powers


cdef extern Box piece_of(const View *sums, const Powers *, int pieces, int piece) noexcept nogil
cdef extern void mend_sums(
    const Job *, const Correlation *part, const View *sums, const Powers *, char *spare,
    char *scratch,
) noexcept nogil
