/* Seeded random problems through the C interface: first spoiled in many ways, then as they are.
 *
 * usage: fuzz ISA COUNT
 *
 * From 400 problems on, each method of the convolution has to have run.
 */
#include "problems.h"

static void refused(const Problem *p, void *workspace, size_t size, gradops_status expected) {
    REQUIRE(call(p, NULL, workspace, size) == expected && strlen(gradops_last_error()) > 8);
    for (const Array *a = p->arrays + p->count - p->outputs; a < p->arrays + p->count; a++)
        REQUIRE(a->memory.start[0] == (char)0xff &&
                !memcmp(a->memory.start, a->memory.start + 1, a->memory.size - 1));
}

/* Changes one field, expects the call to fail, and changes it back. */
#define SPOIL(field, value, expected)                                                              \
    do {                                                                                           \
        __typeof__(field) kept = field;                                                            \
        field = value;                                                                             \
        refused(p, NULL, 0, GRADOPS_ERROR_##expected);                                             \
        field = kept;                                                                              \
    } while (0)

static void spoil_tensor(Problem *p, int at) {
    Array *a = &p->arrays[at];
    int axis = below(a->tensor.ndim);
    if (!(p->optional >> at & 1))
        SPOIL(p->tensors[at], NULL, VALUE);
    SPOIL(a->tensor.struct_size, PICK(0, 8), VALUE);
    SPOIL(a->tensor.data, NULL, VALUE);
    SPOIL(a->tensor.data, (char *)a->tensor.data + 1, VALUE);
    SPOIL(a->tensor.shape, NULL, VALUE);
    SPOIL(a->tensor.ndim, PICK(-1, 0, 65, INT32_MAX), VALUE);
    SPOIL(a->tensor.dtype, PICK(0, -1, GRADOPS_DTYPE(2, 8), INT32_MAX, INT32_MIN), TYPE);
    SPOIL(a->shape[axis], PICK(-1, INT64_MIN, INT64_MAX, INT64_MAX / 2), VALUE);
    if (a->shape[axis] > 1)
        SPOIL(a->strides[axis], PICK(INT64_MIN, INT64_MAX, INT64_MAX / 32), VALUE);
    if (at >= p->count - p->outputs && a->shape[axis] > 1)
        SPOIL(a->strides[axis], 0, OVERLAP);
}

/* Extreme values, which may or may not make a valid call, only go to the first phase. */
static void size_with_extremes(const Problem *p) {
    for (int turn = 0; turn < 30; turn++) {
        Problem q = *p;
        int64_t *fields[] = {q.conv.kernel,    q.conv.stride,    q.conv.dilation,
                             q.conv.pad_low,   q.conv.pad_high,  q.pad.low,
                             q.pad.high,       q.pool.kernel,    q.pool.stride,
                             q.pool.dilation,  q.pool.padding,   q.conv.output_padding,
                             q.padding.low,    q.padding.high,   q.average.kernel,
                             q.average.stride, q.average.padding};
        for (int change = 0; change < 8; change++)
            fields[below(17)][below(2)] =
                PICK(0, -1, INT64_MAX, INT64_MIN, INT64_MAX / 2, INT64_MIN / 2, 1LL << 32);
        size_t size;
        gradops_status status = call(&q, &size, NULL, 0);
        REQUIRE(status == GRADOPS_OK || status == GRADOPS_ERROR_VALUE);
    }
}

/* Each struct, as a later header might have it: with one more field. That must be zero. */
static void grow_structs(Problem *p, void *workspace, size_t size) {
    struct {
        gradops_tensor known;
        int64_t later;
    } tensor = {p->arrays[0].tensor, 0};
    tensor.known.struct_size = sizeof tensor;
    p->tensors[0] = &tensor.known;
    SPOIL(tensor.later, 1, VALUE);
    p->options.struct_size += sizeof p->later_option;
    SPOIL(p->later_option, 1LL << 60, VALUE);
    REQUIRE(call(p, NULL, workspace, size) == GRADOPS_OK);
    p->tensors[0] = &p->arrays[0].tensor;
}

static void spoil(Problem *p, Guarded workspace, size_t size) {
    Array *output = &p->arrays[p->count - 1];
    spoil_tensor(p, below(p->count));
    size_with_extremes(p);
    SPOIL(p->options.num_threads, -1, VALUE);
    SPOIL(p->options.struct_size, 0, VALUE);
    if (itemsize(&p->arrays[0]) >= itemsize(output) && p->kind != NORM_INFERENCE) /* in place */
        SPOIL(output->tensor.data, p->arrays[0].tensor.data, OVERLAP);
    if (p->kind <= CONV_BIAS)
        SPOIL(p->conv.activation, GRADOPS_SILU, VALUE);
    if (p->indices) {
        int64_t flat = below(p->indices->count);
        double complex kept = p->indices->values[flat];
        set(p->indices, flat, PICK(p->kind == TAKE ? -701 : -1, INT32_MAX, INT32_MIN));
        refused(p, NULL, 0, GRADOPS_ERROR_INDEX);
        set(p->indices, flat, kept);
    }
    if (size) {
        refused(p, workspace.start, size - 1, GRADOPS_ERROR_VALUE);
        refused(p, workspace.start + 4, size, GRADOPS_ERROR_VALUE);
        refused(p, (void *)((uintptr_t)output->tensor.data / 16 * 16), size, GRADOPS_ERROR_OVERLAP);
    }
}

const char *gradops_private_method(int index);
void gradops_private_force_method(int index);

static int forced_runs[64];

/* A convolution again, by each method that takes it. One size of workspace holds for them all. */
static void force_each_method(Problem *p, Guarded workspace, size_t size) {
    for (int method = 0; p->kind < CONV_BIAS && gradops_private_method(method); method++) {
        Array *output = &p->arrays[p->count - 1];
        const char *name = gradops_private_method(method);
        p->forced =
            !strcmp(name, "winograd") || !strcmp(name, "inner product") || !strcmp(name, "fft");
        gradops_private_force_method(method);
        if (p->layer && create_layer(p))
            continue;
        memset(output->memory.start, 0xff, output->memory.size);
        if (call(p, NULL, workspace.start, size) == GRADOPS_OK) {
            check_answer(p);
            forced_runs[method]++;
        } else
            REQUIRE(!strcmp(gradops_last_error(), "the forced method does not apply"));
    }
    gradops_private_force_method(-1);
}

static void run_prepared(Problem *p) {
    size_t size;
    REQUIRE(call(p, &size, NULL, 0) == GRADOPS_OK);
    Guarded workspace = guarded(size, 1);
    spoil_tensor(p, 2);
    REQUIRE(gradops_conv_layer_run(NULL, p->tensors[0], p->tensors[2], NULL, NULL, 0));
    REQUIRE(gradops_conv_layer_create(&p->conv, p->tensors[0], NULL, NULL, NULL, &p->layer));
    REQUIRE(call(p, NULL, workspace.start, size) == GRADOPS_OK);
    check_answer(p);
    force_each_method(p, workspace, size);
    release(workspace);
}

int main(int count, char **arguments) {
    REQUIRE(count == 3 && gradops_isa() && strcmp(gradops_isa(), arguments[1]) == 0);
    for (int number = 0; number < atoi(arguments[2]); number++) {
        Problem p;
        size_t size;
        make_problem(&p, number);
        REQUIRE(call(&p, &size, NULL, 0) == GRADOPS_OK);
        Guarded workspace = guarded(size, 1);
        spoil(&p, workspace, size);
        if (below(4) == 0)
            grow_structs(&p, workspace.start, size);
        else
            REQUIRE(call(&p, NULL, below(4) ? workspace.start : NULL, size) == GRADOPS_OK);
        check_answer(&p);
        force_each_method(&p, workspace, size);
        p.forced = 0;
        if (prepare_problem(&p))
            run_prepared(&p);
        release(workspace);
        free_problem(&p);
    }
    for (int method = 0; atoi(arguments[2]) >= 400 && gradops_private_method(method); method++)
        REQUIRE(forced_runs[method] > 0);
    printf("%s problems on %s\n", arguments[2], gradops_isa());
    return 0;
}
