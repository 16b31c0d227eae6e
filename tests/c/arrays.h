/* Seeded arrays of small integers, with random strides, between two pages that fault. */
#include <complex.h>
#include <gradops.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#ifdef _WIN32
#define WIN32_LEAN_AND_MEAN
#include <windows.h>
#else
#include <sys/mman.h>
#endif

#define REQUIRE(condition)                                                                         \
    if (!(condition)) {                                                                            \
        fprintf(stderr, "%s:%d: seed %d: %s (last error: %s)\n", __FILE__, __LINE__, seed,         \
                #condition, gradops_last_error());                                                 \
        _exit(1);                                                                                  \
    }

static _Thread_local int seed;
static _Thread_local uint64_t state;

static void reseed(int value) { state = 0x9e3779b97f4a7c15u * (uint64_t)((seed = value) + 1); }

static int64_t below(int64_t bound) {
    state = state * 6364136223846793005u + 1442695040888963407u;
    return (int64_t)(state >> 33) % bound;
}

#define PICK(...) ((int64_t[]){__VA_ARGS__})[below(sizeof((int64_t[]){__VA_ARGS__}) / 8)]

typedef struct {
    char *mapping, *start;
    size_t mapped, size;
} Guarded;

#ifdef _WIN32
static size_t page_size(void) { return 4096; }
static char *reserve(size_t size) { return VirtualAlloc(NULL, size, MEM_RESERVE, PAGE_NOACCESS); }
static int open_up(char *start, size_t size) {
    return VirtualAlloc(start, size, MEM_COMMIT, PAGE_READWRITE) != NULL;
}
static void release(Guarded memory) { VirtualFree(memory.mapping, 0, MEM_RELEASE); }
#else
static size_t page_size(void) { return (size_t)sysconf(_SC_PAGESIZE); }
static char *reserve(size_t size) {
    return mmap(NULL, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}
static int open_up(char *start, size_t size) {
    return !mprotect(start, size, PROT_READ | PROT_WRITE);
}
static void release(Guarded memory) { munmap(memory.mapping, memory.mapped); }
#endif

/* The bytes touch the guard page at their end, or else at their start. */
static Guarded guarded(size_t size, int at_end) {
    size_t page = page_size(), inner = (size + page - 1) / page * page;
    char *mapping = reserve(inner + 2 * page);
    REQUIRE(!inner || open_up(mapping + page, inner));
    memset(mapping + page, 0xff, inner);
    return (Guarded){mapping, mapping + page + (at_end ? inner - size : 0), inner + 2 * page, size};
}

typedef struct {
    gradops_tensor tensor;
    int64_t shape[5], strides[5], count;
    Guarded memory;
    double complex *values; /* in C order: what an input holds, or what an output should */
} Array;

static int itemsize(const Array *array) { return array->tensor.dtype % 256 / 8; }

static char *element(const Array *array, int64_t flat) {
    int64_t offset = 0;
    for (int axis = array->tensor.ndim - 1; axis >= 0; flat /= array->shape[axis--])
        offset += flat % array->shape[axis] * array->strides[axis];
    return (char *)array->tensor.data + offset * itemsize(array);
}

/* Both half types hold a sign, an exponent with this bias, and so many bits of fraction. */
static double half_value(uint16_t bits, int bias, int fraction) {
    int exponent = (bits & 0x7fff) >> fraction, mantissa = bits & ((1 << fraction) - 1);
    double magnitude = ldexp(mantissa + (exponent ? 1 << fraction : 0),
                             (exponent ? exponent : 1) - bias - fraction);
    return bits >> 15 ? -magnitude : magnitude;
}

static uint16_t half_bits(double integer, int bias, int fraction) {
    int exponent, mantissa = (int)ldexp(frexp(fabs(integer), &exponent), fraction + 1);
    return integer == 0
               ? 0
               : (uint16_t)((integer < 0) << 15 | (((exponent + bias - 2) << fraction) + mantissa));
}

#define PLAIN_DTYPES(CASE)                                                                         \
    CASE(GRADOPS_FLOAT32, float)                                                                   \
    CASE(GRADOPS_FLOAT64, double)                                                                  \
    CASE(GRADOPS_COMPLEX64, float complex)                                                         \
    CASE(GRADOPS_COMPLEX128, double complex)                                                       \
    CASE(GRADOPS_INT32, int32_t)                                                                   \
    CASE(GRADOPS_INT64, int64_t)

static double complex get(const Array *array, int64_t flat) {
    const char *at = element(array, flat);
#define GET(code, type)                                                                            \
    if (array->tensor.dtype == code)                                                               \
        return *(const type *)at;
    PLAIN_DTYPES(GET)
    int brain = array->tensor.dtype == GRADOPS_BFLOAT16;
    return half_value(*(const uint16_t *)at, brain ? 127 : 15, brain ? 7 : 10);
}

static void set(Array *array, int64_t flat, double complex value) {
    char *at = element(array, flat);
    int brain = array->tensor.dtype == GRADOPS_BFLOAT16;
#define SET(code, type)                                                                            \
    if (array->tensor.dtype == code)                                                               \
        *(type *)at = (type)value;
    PLAIN_DTYPES(SET)
    if (itemsize(array) == 2)
        *(uint16_t *)at = half_bits(creal(value), brain ? 127 : 15, brain ? 7 : 10);
    array->values[flat] = get(array, flat);
}

static int are_channels_last; /* then new arrays have no gaps either */

/* An input holds indices below `bound`, or values from -2 to 2 if that is 0. An output, for
 * which it is negative, holds NaNs and expects zeros. */
static void make_array(Array *array, int dtype, int ndim, const int64_t *shape, int64_t bound) {
    int order[5] = {0, 1, 2, 3, 4}, plain = !are_channels_last && below(2);
    int moved = are_channels_last ? ndim > 1 : below(ndim);
    for (int axis = moved; !plain && axis < ndim; axis++)
        order[axis] = axis + 1 < ndim ? axis + 1 : moved;
    int64_t span = 1, first = 0;
    array->count = 1;
    for (int at = ndim - 1; at >= 0; at--) {
        int64_t axis = order[at], step = plain || are_channels_last ? 1 : PICK(1, 1, 1, 1, 2, -1);
        array->count *= array->shape[axis] = shape[axis];
        array->strides[axis] = step == 2 ? span + 1 : step * span;
        int64_t reach = llabs(array->strides[axis]) * (shape[axis] - 1);
        first += step < 0 ? reach : 0;
        span += reach;
    }
    array->memory = guarded((size_t)span * (dtype % 256 / 8), below(4));
    array->tensor = gradops_make_tensor(array->memory.start + first * (dtype % 256 / 8), dtype,
                                        ndim, array->shape, array->strides);
    array->values = calloc((size_t)array->count, sizeof *array->values);
    for (int64_t flat = 0; bound >= 0 && flat < array->count; flat++)
        set(array, flat, bound ? below(bound) : below(5) - 2 + (below(5) - 2) * I);
}

static void free_array(Array *array) {
    release(array->memory);
    free(array->values);
}
