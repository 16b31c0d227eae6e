/* A random problem for each operator of the C interface, with its answer by definition. */
#include "arrays.h"

typedef enum {
    CONV,
    CONV_WEIGHTS,
    CONV_INPUT,
    CONV_BIAS,
    PAD,
    PAD_BACKWARD,
    POOL,
    POOL_BACKWARD,
    UNPOOL,
    UNPOOL_BACKWARD,
    INTERPOLATE,
    INTERPOLATE_BACKWARD,
    INTERPOLATE_WEIGHT,
    GROUP,
    GROUP_BACKWARD,
    TAKE,
    THREE_NN,
    KNN,
    BALL_QUERY,
    SAMPLE,
    RESIZE,
    RESIZE_BACKWARD,
    AVERAGE,
    AVERAGE_BACKWARD,
    GRID,
    GRID_BACKWARD,
    NORM,
    NORM_INFERENCE,
    NORM_BACKWARD,
    OPERATORS
} Operator;

enum { OUTPUT = -1 };

typedef struct {
    Operator kind;
    int transposed;     /* a convolution's output and input change places */
    int is_along_axis;  /* of a take */
    int forced;         /* to a method that is not exact */
    int count, outputs; /* of the arrays; the outputs come last */
    Array arrays[8];
    const gradops_tensor *tensors[8];
    int optional;   /* a bit for each tensor that may be NULL */
    Array *indices; /* that the caller gives, if any */
    gradops_conv_desc conv;
    gradops_conv_layer *layer; /* runs the convolution instead, once it is prepared */
    Array bias;
    double largest; /* of the sums before they were clipped */
    gradops_pad_desc pad;
    gradops_padding padding; /* which replication does without */
    gradops_pool_desc pool;
    gradops_ball_desc ball;
    gradops_norm_desc norm; /* a batch norm's has no groups */
    gradops_resize_desc resize;
    gradops_avg_pool_desc average;
    gradops_grid_desc grid;
    gradops_options options;
    int64_t later_option; /* where a later header would put it */
} Problem;

/* The second phase if `size` is NULL, and else the first. */
static gradops_status call(const Problem *p, size_t *size, void *workspace, size_t capacity) {
    const gradops_tensor *const *t = p->tensors;
#define PHASE(name, ...)                                                                           \
    size ? gradops_##name##_workspace_size(__VA_ARGS__, &p->options, size)                         \
         : gradops_##name(__VA_ARGS__, &p->options, workspace, capacity)
    if (p->layer)
        return size
                   ? gradops_conv_layer_workspace_size(p->layer, t[0], t[2], &p->options, size)
                   : gradops_conv_layer_run(p->layer, t[0], t[2], &p->options, workspace, capacity);
    if (p->transposed && p->kind == CONV_INPUT)
        return PHASE(conv_transpose, &p->conv, t[0], t[1], NULL, t[2]);
    if (p->transposed && p->kind == CONV)
        return PHASE(conv_transpose_backward_input, &p->conv, t[0], t[1], t[2]);
    if (p->transposed && p->kind == CONV_WEIGHTS)
        return PHASE(conv_transpose_backward_weights, &p->conv, t[1], t[0], t[2], NULL);
    switch (p->kind) {
    case CONV:
        return PHASE(conv, &p->conv, t[0], t[1], NULL, t[2]);
    case CONV_WEIGHTS:
        return PHASE(conv_backward_weights, &p->conv, t[0], t[1], t[2], NULL);
    case CONV_INPUT:
        return PHASE(conv_backward_input, &p->conv, t[0], t[1], t[2]);
    case CONV_BIAS:
        return PHASE(conv_backward_bias, &p->conv, t[0], t[1]);
    case PAD:
        if (p->padding.count)
            return PHASE(pad, &p->padding, t[0], t[1]);
        return PHASE(replication_pad, &p->pad, t[0], t[1]);
    case PAD_BACKWARD:
        if (p->padding.count)
            return PHASE(pad_backward, &p->padding, t[0], t[1]);
        return PHASE(replication_pad_backward, &p->pad, t[0], t[1]);
    case POOL:
        return PHASE(max_pool, &p->pool, t[0], t[1], t[2]);
    case POOL_BACKWARD:
        return PHASE(max_pool_backward, 2, t[0], t[1], t[2]);
    case UNPOOL:
        return PHASE(max_unpool, 2, t[0], t[1], t[2]);
    case UNPOOL_BACKWARD:
        return PHASE(max_unpool_backward, 2, GRADOPS_DUPLICATES_LAST, t[0], t[1], t[2]);
    case INTERPOLATE:
        return PHASE(three_interpolate, t[0], t[1], t[2], t[3]);
    case INTERPOLATE_BACKWARD:
        return PHASE(three_interpolate_backward, t[0], t[1], t[2], t[3]);
    case INTERPOLATE_WEIGHT:
        return PHASE(three_interpolate_backward_weight, t[0], t[1], t[2], t[3]);
    case GROUP:
        return PHASE(group_points, t[0], t[1], t[2]);
    case GROUP_BACKWARD:
        return PHASE(group_points_backward, t[0], t[1], t[2]);
    case TAKE:
        if (!p->is_along_axis)
            return PHASE(take_backward, -2, t[0], t[1], t[2]);
        return PHASE(take_along_axis_backward, 1, t[0], t[1], t[2]);
    case KNN:
        return PHASE(knn, t[0], t[1], t[2], t[3]);
    case BALL_QUERY:
        return PHASE(ball_query, &p->ball, t[0], t[1], t[2]);
    case SAMPLE:
        if (p->indices)
            return PHASE(farthest_point_sample_from, t[0], t[1], t[2]);
        return PHASE(farthest_point_sample_from, t[0], NULL, t[1]);
    case RESIZE:
        return PHASE(resize, &p->resize, t[0], t[1]);
    case RESIZE_BACKWARD:
        return PHASE(resize_backward, &p->resize, t[0], t[1]);
    case AVERAGE:
        return PHASE(avg_pool, &p->average, t[0], t[1]);
    case AVERAGE_BACKWARD:
        return PHASE(avg_pool_backward, &p->average, t[0], t[1]);
    case GRID:
        return PHASE(grid_sample, &p->grid, t[0], t[1], t[2]);
    case GRID_BACKWARD:
        return PHASE(grid_sample_backward, &p->grid, t[2], t[0], t[1], t[3], t[4]);
    case NORM:
        if (p->norm.axes)
            return PHASE(layer_norm, &p->norm, t[0], t[1], NULL, t[2], t[3], t[4]);
        if (p->norm.groups)
            return PHASE(group_norm, &p->norm, t[0], t[1], NULL, t[2], t[3], t[4]);
        return PHASE(batch_norm, &p->norm, t[0], t[1], NULL, t[2], t[3], t[4]);
    case NORM_INFERENCE:
        return PHASE(batch_norm_inference, &p->norm, t[0], t[1], NULL, t[2], t[3], t[4]);
    case NORM_BACKWARD:
        if (p->norm.axes)
            return PHASE(layer_norm_backward, &p->norm, t[4], t[0], t[2], t[3], t[1], t[5], t[6],
                         t[7]);
        if (p->norm.groups)
            return PHASE(group_norm_backward, &p->norm, t[4], t[0], t[2], t[3], t[1], t[5], t[6],
                         t[7]);
        return PHASE(batch_norm_backward, &p->norm, t[4], t[0], t[2], t[3], t[1], t[5], t[6], t[7]);
    default:
        return PHASE(three_nn, t[0], t[1], t[2], t[3]);
    }
}

static double complex *add(Problem *p, int dtype, int ndim, const int64_t *shape, int64_t bound) {
    Array *array = &p->arrays[p->count];
    make_array(array, dtype, ndim, shape, bound);
    p->tensors[p->count++] = &array->tensor;
    p->outputs += bound == OUTPUT;
    p->indices = bound > 0 ? array : p->indices;
    return array->values;
}

static int real_dtype(int dtype) {
    return dtype / 256 == 5 ? GRADOPS_DTYPE(2, dtype % 256 / 2) : dtype;
}

/* Splits a flat index of a box into its coordinates. */
static void unravel(int64_t flat, int axes, const int64_t *sizes, int64_t *at) {
    for (int axis = axes - 1; axis >= 0; flat /= sizes[axis--])
        at[axis] = flat % sizes[axis];
}

static int64_t product(int axes, const int64_t *sizes) {
    return axes ? sizes[0] * product(axes - 1, sizes + 1) : 1;
}

static int try_geometry(gradops_conv_desc *d, int64_t *x, int64_t *w, int64_t *y) {
    *d = gradops_make_conv_desc(PICK(1, 2, 2, 3));
    int axes = d->spatial_dims, tiled = below(2), stencil = !tiled && axes == 2 && below(2);
    d->groups = PICK(1, 1, 1, 2, 17, 32);
    d->algorithm = tiled ? GRADOPS_WINOGRAD : GRADOPS_DIRECT;
    d->data_algorithm = tiled ? GRADOPS_DATA_WINOGRAD : GRADOPS_DATA_DIRECT;
    int is_bare = below(5) == 0; /* some methods take no padding, and some only 1x1 layers */
    d->groups = are_channels_last && below(2) ? PICK(16, 19, 40) : d->groups;
    x[0] = y[0] = 1 + below(3);
    x[1] = d->groups * (w[1] = d->groups > 2 ? 1 + below(2) : PICK(1, 3, 8, 21, 70));
    y[1] = w[0] = d->groups * (d->groups > 2 ? 1 + below(2) : PICK(1, 5, 16, 35, 70));
    for (int axis = 0; axis < axes; axis++) {
        x[2 + axis] = 1 + below(axes == 1 ? 600 : 26);
        w[2 + axis] = d->kernel[axis] = tiled ? PICK(2, 3, 3, 3, 5, 7) : PICK(1, 1, 2, 3, 4);
        d->stride[axis] = tiled && axis == axes - 1 ? 1 : PICK(1, 1, 2, 4);
        d->dilation[axis] = PICK(1, 1, 1, 2, 5);
        d->pad_low[axis] = PICK(0, 0, 1, 4, -1);
        d->pad_high[axis] = PICK(0, 0, 1, 4, -1);
        if (stencil) { /* its kernel masks the padding, and has a form for stride 2 */
            w[2 + axis] = d->kernel[axis] = 3;
            d->stride[axis] = axis ? d->stride[0] : PICK(1, 2);
            d->dilation[axis] = 1;
            d->pad_low[axis] += axis * PICK(0, 60);
            d->pad_high[axis] += axis * PICK(0, 60);
        }
        if (is_bare) {
            w[2 + axis] = d->kernel[axis] = tiled ? d->kernel[axis] : 1;
            d->pad_low[axis] = d->pad_high[axis] = 0;
            d->stride[axis] = 1;
        }
        int64_t room = x[2 + axis] + d->pad_low[axis] + d->pad_high[axis] -
                       d->dilation[axis] * (d->kernel[axis] - 1) - 1;
        y[2 + axis] = room < 0 ? 0 : room / d->stride[axis] + 1;
    }
    int64_t work = product(axes + 2, y) * product(axes + 1, w + 1);
    return work > 0 && work < 1500000 && product(axes + 2, x) < 100000;
}

static void make_conv(Problem *p, int dtype) {
    int64_t xs[5], ws[5], ys[5], position[3], tap[3];
    const gradops_conv_desc *d = &p->conv;
    while (!try_geometry(&p->conv, xs, ws, ys)) {
    }
    int axes = d->spatial_dims, ndim = axes + 2;
    int64_t cells = product(axes, xs + 2), taps = product(axes, ws + 2),
            positions = product(axes, ys + 2);
    p->transposed = p->kind != CONV_BIAS && below(3) == 0;
    for (int axis = 0; p->transposed && axis < axes; axis++)
        p->conv.output_padding[axis] = (xs[2 + axis] + d->pad_low[axis] + d->pad_high[axis] -
                                        d->dilation[axis] * (d->kernel[axis] - 1) - 1) %
                                       d->stride[axis];
    double complex *y = p->kind == CONV ? NULL : add(p, dtype, ndim, ys, 0);
    if (p->kind == CONV_BIAS) {
        double complex *bias = add(p, dtype, 1, ys + 1, OUTPUT);
        for (int64_t at = 0; at < product(ndim, ys); at++)
            bias[at / positions % ys[1]] += y[at];
        return;
    }
    double complex *x = p->kind == CONV_INPUT ? NULL : add(p, dtype, ndim, xs, 0);
    double complex *w = add(p, dtype, ndim, ws, p->kind == CONV_WEIGHTS ? OUTPUT : 0);
    x = x ? x : add(p, dtype, ndim, xs, OUTPUT);
    y = y ? y : add(p, dtype, ndim, ys, OUTPUT);
    for (int64_t pair = 0; pair < positions * taps; pair++) {
        int64_t cell = 0, inside = 1;
        unravel(pair / taps, axes, ys + 2, position);
        unravel(pair % taps, axes, ws + 2, tap);
        for (int axis = 0; axis < axes; axis++) {
            int64_t at =
                position[axis] * d->stride[axis] + tap[axis] * d->dilation[axis] - d->pad_low[axis];
            inside &= at >= 0 && at < xs[2 + axis];
            cell = cell * xs[2 + axis] + at;
        }
        for (int64_t plane = 0; inside && plane < ys[0] * ys[1]; plane++)
            for (int64_t c = 0, o = plane % ys[1]; c < ws[1]; c++) {
                double complex *xi =
                    &x[(plane / ys[1] * xs[1] + o / (ys[1] / d->groups) * ws[1] + c) * cells +
                       cell];
                double complex *wi = &w[(o * ws[1] + c) * taps + pair % taps],
                               *yi = &y[plane * positions + pair / taps];
                if (p->kind == CONV)
                    *yi += *xi * (p->transposed ? conj(*wi) : *wi);
                else if (p->kind == CONV_WEIGHTS)
                    *wi += p->transposed ? conj(*yi) * *xi : *yi * conj(*xi);
                else
                    *xi += *yi * (p->transposed ? *wi : conj(*wi));
            }
    }
}

static const double CLIP[] = {-3, 40};

/* Replaces the problem's layer, if a new one can be made. */
static gradops_status create_layer(Problem *p) {
    gradops_conv_layer *old = p->layer;
    int is_real = real_dtype(p->bias.tensor.dtype) == p->bias.tensor.dtype;
    gradops_status status = gradops_conv_layer_create(
        &p->conv, p->tensors[0], p->tensors[1], &p->bias.tensor, is_real ? CLIP : NULL, &p->layer);
    REQUIRE((p->layer == old) == (status != GRADOPS_OK));
    gradops_conv_layer_destroy(status ? NULL : old);
    return status;
}

/* Turns a plain convolution into a prepared one, with a bias and a clip. */
static int prepare_problem(Problem *p) {
    Array *y = &p->arrays[2];
    if (p->kind != CONV || p->transposed)
        return 0;
    make_array(&p->bias, y->tensor.dtype, 1, y->shape + 1, 0);
    for (int64_t at = 0; at < y->count; at++) {
        p->largest = fmax(p->largest, cabs(y->values[at]));
        y->values[at] += p->bias.values[at / (y->count / y->shape[0] / y->shape[1]) % y->shape[1]];
        if (real_dtype(y->tensor.dtype) == y->tensor.dtype)
            y->values[at] = fmin(fmax(creal(y->values[at]), CLIP[0]), CLIP[1]);
    }
    memset(y->memory.start, 0xff, y->memory.size);
    REQUIRE(create_layer(p) == GRADOPS_OK);
    return 1;
}

static int64_t padded_from(int64_t cell, int64_t size, int64_t mode) {
    if (mode == GRADOPS_PAD_EDGE || size == 1)
        return (int64_t)fmin(fmax(cell, 0), size - 1);
    while (cell < 0 || cell >= size) {
        if (mode == GRADOPS_PAD_WRAP)
            cell += cell < 0 ? size : -size;
        else if (cell < 0)
            cell = -cell - (mode == GRADOPS_PAD_SYMMETRIC);
        else
            cell = 2 * (size - 1) - cell + (mode == GRADOPS_PAD_SYMMETRIC);
    }
    return cell;
}

static void make_pad(Problem *p, int dtype) {
    int64_t xs[] = {PICK(1, 5, 40), 1 + below(30), 1 + below(30)}, ys[3] = {xs[0]}, at[3];
    p->pad = (gradops_pad_desc){sizeof p->pad, 2, {0}, {0}};
    for (int axis = 0; axis < 2; axis++)
        do {
            p->pad.low[axis] = PICK(0, 1, 3, 20, -2);
            p->pad.high[axis] = PICK(0, 1, 3, 20, -2);
        } while ((ys[1 + axis] = xs[1 + axis] + p->pad.low[axis] + p->pad.high[axis]) < 1);
    if (below(4))
        p->padding = (gradops_padding){sizeof p->padding,
                                       below(4),
                                       2,
                                       {1, 2},
                                       {p->pad.low[0], p->pad.low[1]},
                                       {p->pad.high[0], p->pad.high[1]}};
    double complex *given = add(p, dtype, 3, p->kind == PAD ? xs : ys, 0);
    double complex *result = add(p, dtype, 3, p->kind == PAD ? ys : xs, OUTPUT);
    for (int64_t padded = 0; padded < product(3, ys); padded++) {
        unravel(padded, 3, ys, at);
        int64_t cell = at[0];
        for (int axis = 1; axis < 3; axis++)
            cell = cell * xs[axis] +
                   padded_from(at[axis] - p->pad.low[axis - 1], xs[axis], p->padding.mode);
        result[p->kind == PAD ? padded : cell] += given[p->kind == PAD ? cell : padded];
    }
}

static void make_pool(Problem *p, int dtype) {
    int64_t kernel = 1 + below(3), stride = 1 + below(3), padding = below(kernel / 2 + 1), at[3];
    int64_t xs[] = {PICK(1, 5, 40), 3 + below(30), 3 + below(30)}, ys[3];
    p->pool = (gradops_pool_desc){
        sizeof p->pool, 2, 0, {kernel, kernel}, {stride, stride}, {1, 1}, {padding, padding}};
    double complex *x = add(p, dtype, 3, xs, 0);
    REQUIRE(gradops_max_pool_shape(&p->pool, p->tensors[0], ys) == GRADOPS_OK);
    double complex *y = add(p, dtype, 3, ys, OUTPUT), *where = add(p, GRADOPS_INT64, 3, ys, OUTPUT);
    p->optional = 0x4;
    for (int64_t window = 0; window < product(3, ys); window++) {
        unravel(window, 3, ys, at);
        y[window] = -9;
        for (int64_t tap = 0; tap < kernel * kernel; tap++) {
            int64_t row = at[1] * stride - padding + tap / kernel,
                    column = at[2] * stride - padding + tap % kernel;
            if (row < 0 || row >= xs[1] || column < 0 || column >= xs[2])
                continue;
            double value = creal(x[(at[0] * xs[1] + row) * xs[2] + column]);
            if (value > creal(y[window])) {
                y[window] = value;
                where[window] = row * xs[2] + column;
            }
        }
    }
}

static void make_lookup(Problem *p, int dtype) {
    int64_t large[] = {PICK(1, 5, 40), 1 + below(PICK(40, 40, 200)), 1 + below(40)},
            small[] = {large[0], 1 + below(25), 1 + below(25)};
    int64_t cells = large[1] * large[2], count = small[1] * small[2];
    int gathers = p->kind == UNPOOL_BACKWARD;
    double complex *given = add(p, dtype, 3, gathers ? large : small, 0);
    double complex *indices = add(p, PICK(GRADOPS_INT32, GRADOPS_INT64), 3, small, cells);
    double complex *result = add(p, dtype, 3, gathers ? small : large, OUTPUT);
    char *seen = calloc((size_t)(large[0] * cells), 1);
    for (int64_t at = small[0] * count - 1; at >= 0; at--) {
        int64_t cell = at / count * cells + (int64_t)indices[at];
        if (!seen[cell] || p->kind == POOL_BACKWARD)
            result[gathers ? at : cell] += given[gathers ? cell : at];
        seen[cell] = 1;
    }
    free(seen);
}

static void make_interpolation(Problem *p, int dtype) {
    int64_t fs[] = {1 + below(2), PICK(1, 6, 16, 37), PICK(1, 9, 150)};
    int64_t vs[] = {fs[0], fs[1], PICK(1, 30, 700)}, ts[] = {fs[0], vs[2], 3};
    double complex *values = p->kind == INTERPOLATE ? NULL : add(p, dtype, 3, vs, 0);
    double complex *features = p->kind == INTERPOLATE_BACKWARD ? NULL : add(p, dtype, 3, fs, 0);
    double complex *idx = add(p, PICK(GRADOPS_INT32, GRADOPS_INT64), 3, ts, fs[2]);
    double complex *weights =
        add(p, real_dtype(dtype), 3, ts, p->kind == INTERPOLATE_WEIGHT ? OUTPUT : 0);
    values = values ? values : add(p, dtype, 3, vs, OUTPUT);
    features = features ? features : add(p, dtype, 3, fs, OUTPUT);
    for (int64_t slot = 0; slot < product(3, ts); slot++)
        for (int64_t c = 0; c < fs[1]; c++) {
            int64_t plane = slot / 3 / vs[2] * fs[1] + c;
            double complex *v = &values[plane * vs[2] + slot / 3 % vs[2]],
                           *f = &features[plane * fs[2] + (int64_t)idx[slot]];
            if (p->kind == INTERPOLATE)
                *v += *f * weights[slot];
            else if (p->kind == INTERPOLATE_BACKWARD)
                *f += *v * weights[slot];
            else
                weights[slot] += creal(*v * conj(*f));
        }
}

static void make_group(Problem *p, int dtype) {
    int64_t fs[] = {1 + below(2), PICK(1, 3, 16, 37), PICK(1, 9, 150)};
    int64_t vs[] = {fs[0], fs[1], PICK(1, 30, 70), PICK(1, 17)}, is[] = {fs[0], vs[2], vs[3]};
    int gathers = p->kind == GROUP;
    double complex *given = add(p, dtype, 4 - gathers, gathers ? fs : vs, 0);
    double complex *idx = add(p, PICK(GRADOPS_INT32, GRADOPS_INT64), 3, is, fs[2]);
    double complex *result = add(p, dtype, 3 + gathers, gathers ? vs : fs, OUTPUT);
    for (int64_t at = 0, points = vs[2] * vs[3]; at < product(4, vs); at++) {
        int64_t cell =
            at / points * fs[2] + (int64_t)idx[at / points / fs[1] * points + at % points];
        result[gathers ? at : cell] += given[gathers ? cell : at];
    }
}

static void make_take(Problem *p, int dtype) {
    int64_t xs[] = {1 + below(2), PICK(1, 9, 700), PICK(1, 3, 6, 37)};
    int is_along = p->is_along_axis = below(2);
    int64_t gs[] = {xs[0], PICK(1, 30, 900, xs[2] < 9 ? 9000 : 2), xs[2]};
    double complex *g = add(p, dtype, 3, gs, 0);
    double complex *idx =
        add(p, PICK(GRADOPS_INT32, GRADOPS_INT64), is_along ? 3 : 1, gs + !is_along, xs[1]);
    double complex *x = add(p, dtype, 3, xs, OUTPUT);
    for (int64_t at = 0; at < product(3, gs); at++) {
        int64_t row = (int64_t)idx[is_along ? at : at / gs[2] % gs[1]];
        x[(at / gs[2] / gs[1] * xs[1] + row) * xs[2] + at % gs[2]] += g[at];
    }
}

static int64_t squared_distance(const double complex *a, const double complex *b) {
    double complex x = a[0] - b[0], y = a[1] - b[1], z = a[2] - b[2];
    return (int64_t)(x * x + y * y + z * z);
}

static void make_neighbours(Problem *p, int dtype) {
    int in_ball = p->kind == BALL_QUERY;
    int64_t ts[] = {1 + below(2), PICK(1, 70, 200), 3}, ss[] = {ts[0], PICK(3, 13, 130), 3};
    int64_t k = p->kind == THREE_NN ? 3 : PICK(1, 4, 20), is[] = {ts[0], ts[1], k};
    double complex *target = add(p, dtype, 3, ts, 0), *source = add(p, dtype, 3, ss, 0);
    double complex *distance = in_ball ? NULL : add(p, dtype, 3, is, OUTPUT);
    double complex *idx = add(p, GRADOPS_INT32, 3, is, OUTPUT);
    p->ball = (gradops_ball_desc){sizeof p->ball, 3, PICK(0, 2)};
    int64_t last = -1;
    for (int64_t slot = 0; slot < product(3, is); slot++) {
        int64_t best = INT64_MAX; /* the squared distance and the index, as one number */
        for (int64_t point = 0; point < ss[1]; point++) {
            int64_t squared = squared_distance(&target[slot / k * 3],
                                               &source[(slot / k / ts[1] * ss[1] + point) * 3]);
            if (in_ball && squared && (squared >= 9 || sqrt((double)squared) < p->ball.min_radius))
                continue;
            int64_t rank = !in_ball * squared * ss[1] + point;
            best = rank < best && (slot % k == 0 || rank > last) ? rank : best;
        }
        last = best;
        idx[slot] = best < INT64_MAX ? best % ss[1] : in_ball * idx[slot - slot % k];
        if (!in_ball)
            distance[slot] = best < INT64_MAX ? sqrt((double)(best / ss[1])) : INFINITY;
    }
}

static void make_sample(Problem *p, int dtype) {
    int64_t ps[] = {1 + below(2), PICK(1, 13, 130), 3}, is[] = {ps[0], 1 + below(ps[1])};
    double complex *points = add(p, dtype, 3, ps, 0);
    double complex *start =
        below(2) ? add(p, PICK(GRADOPS_INT32, GRADOPS_INT64), 1, ps, ps[1]) : NULL;
    double complex *idx = add(p, GRADOPS_INT32, 2, is, OUTPUT);
    p->optional = start ? 0x2 : 0;
    for (int64_t slot = 0; slot < product(2, is); slot++) {
        const double complex *cloud = &points[slot / is[1] * ps[1] * 3];
        if (start && slot % is[1] == 0)
            idx[slot] = start[slot / is[1]];
        for (int64_t point = 0, farthest = 0; slot % is[1] && point < ps[1]; point++) {
            int64_t nearest = INT64_MAX;
            for (int64_t before = slot - slot % is[1]; before < slot; before++) {
                int64_t squared =
                    squared_distance(&cloud[3 * point], &cloud[3 * (int64_t)idx[before]]);
                nearest = squared < nearest ? squared : nearest;
            }
            idx[slot] = nearest > farthest ? point : idx[slot];
            farthest = nearest > farthest ? nearest : farthest;
        }
    }
}

/* Of an input cell for an output cell, along one axis. */
static double resampling_weight(const Problem *p, int axis, int64_t cell, int64_t output,
                                int64_t inputs, int64_t outputs) {
    int64_t first = output * inputs / outputs, end = ((output + 1) * inputs - 1) / outputs + 1;
    if (p->kind >= AVERAGE) {
        first = output * p->average.stride[axis] - p->average.padding[axis];
        end = first + p->average.kernel[axis];
    } else if (p->resize.mode == GRADOPS_LINEAR) {
        double place = fmin(fmax((output + 0.5) * inputs / outputs - 0.5, 0), inputs - 1);
        return fmax(1 - fabs(cell - place), 0);
    }
    return (first <= cell && cell < end) / (double)(end - first);
}

static void make_resampling(Problem *p, int dtype) {
    int64_t xs[] = {PICK(1, 5, 20), PICK(1, 4, 19), PICK(1, 7, 60)};
    int64_t ys[] = {xs[0], PICK(1, 4, 19), PICK(1, 7, 60)};
    int is_gradient = p->kind == RESIZE_BACKWARD || p->kind == AVERAGE_BACKWARD;
    p->resize =
        (gradops_resize_desc){sizeof p->resize, 2, PICK(GRADOPS_LINEAR, GRADOPS_AREA), 0, 0};
    p->average = (gradops_avg_pool_desc){sizeof p->average, 2, 0, {0}, {0}, {0}, 1, 0};
    for (int axis = 0; p->kind >= AVERAGE && axis < 2; axis++) {
        int64_t taps = p->average.kernel[axis] = PICK(1, 2, 3, 33);
        p->average.stride[axis] = PICK(1, 1, 2, 5);
        p->average.padding[axis] = taps / 2;
        ys[1 + axis] = (xs[1 + axis] - taps % 2) / p->average.stride[axis] + 1;
    }
    double complex *given = add(p, dtype, 3, is_gradient ? ys : xs, 0);
    double complex *result = add(p, dtype, 3, is_gradient ? xs : ys, OUTPUT);
    int64_t cells = xs[1] * xs[2], outputs = ys[1] * ys[2];
    for (int64_t pair = 0; pair < cells * outputs; pair++) {
        int64_t x = pair % cells, y = pair / cells;
        double weight = resampling_weight(p, 0, x / xs[2], y / ys[2], xs[1], ys[1]);
        weight *= weight ? resampling_weight(p, 1, x % xs[2], y % ys[2], xs[2], ys[2]) : 0;
        for (int64_t plane = 0; weight && plane < xs[0]; plane++, x += cells, y += outputs)
            result[is_gradient ? x : y] += weight * given[is_gradient ? y : x];
    }
    p->largest = is_gradient ? 16.0 * outputs / cells : 0;
}

/* Each point lies on a corner of cells, and some lie outside. */
static void make_grid(Problem *p, int dtype) {
    int64_t xs[] = {1 + below(2), PICK(1, 3, 5, 20), PICK(1, 2, 8), PICK(1, 4, 16)};
    int64_t ys[] = {xs[0], xs[1], PICK(1, 5), PICK(1, 9, 70)}, gs[] = {xs[0], ys[2], ys[3], 2};
    int64_t points = ys[2] * ys[3];
    p->grid = (gradops_grid_desc){sizeof p->grid, GRADOPS_LINEAR, GRADOPS_GRID_ZEROS, 0};
    p->optional = 0x18;
    double complex *x = add(p, dtype, 4, xs, 0), *grid = add(p, GRADOPS_FLOAT32, 4, gs, 0);
    for (int64_t at = 0; at < product(4, gs); at++)
        set(&p->arrays[1], at, 2.0 * (below(xs[3 - at % 2] + 5) - 2) / xs[3 - at % 2] - 1);
    double complex *y = add(p, dtype, 4, ys, p->kind == GRID ? OUTPUT : 0);
    double complex *grad_input = p->kind == GRID ? NULL : add(p, dtype, 4, xs, OUTPUT);
    double complex *grad_grid = grad_input ? add(p, GRADOPS_FLOAT32, 4, gs, OUTPUT) : NULL;
    for (int64_t at = 0; at < 4 * product(4, ys); at++) {
        int64_t value = at / 4, plane = value / points, cell = plane, is_inside = 1;
        int64_t point = 2 * (plane / xs[1] * points + value % points);
        for (int axis = 1; axis >= 0; axis--) {
            int64_t size = xs[3 - axis];
            int64_t own = (int64_t)((grid[point + axis] + 1) * size / 2) - 1 + (at >> axis & 1);
            is_inside &= own >= 0 && own < size;
            cell = cell * size + own;
        }
        if (is_inside && !grad_input)
            y[value] += x[cell] / 4;
        for (int axis = 0; is_inside && grad_input && axis < 2; axis++) {
            grad_input[cell] += y[value] / 8;
            grad_grid[point + axis] +=
                (at >> axis & 1 ? 0.25 : -0.25) * xs[3 - axis] * creal(y[value] * conj(x[cell]));
        }
    }
}

/* Given statistics are a mean from -2 to 2, and a variance of 3. */
static void make_norm(Problem *p, int dtype) {
    int is_batch = p->kind == NORM_INFERENCE || below(2), is_given = p->kind != NORM;
    int small = dtype == GRADOPS_FLOAT64 ? dtype : GRADOPS_FLOAT32;
    int64_t sets = PICK(1, 3, 17), width = is_batch ? 1 : PICK(1, 2, 7);
    int64_t xs[] = {PICK(1, 2, 5), sets * width, PICK(1, 3, 40), PICK(1, 7, 19)};
    int axes = !is_batch && sets == 1 ? 3 : 0; /* a layer norm, which is one group of channels */
    if (axes)
        xs[1] = width = PICK(2, 16, 37, 100), xs[2] = xs[3] = 1;
    int per_channel = axes ? axes : 1, per_set = 2 - is_batch - !!axes; /* the small arrays' axes */
    int64_t ss[] = {is_batch ? 1 : xs[0], sets}, cells = xs[2] * xs[3], total = product(4, xs);
    p->norm = (gradops_norm_desc){sizeof p->norm, 1, is_batch ? 0 : sets, 0, 0, axes};
    p->optional = p->kind == NORM_BACKWARD ? 0xe2 : p->kind == NORM ? 0x1a : 0x02;
    double complex *x = add(p, dtype, 4, xs, 0), *weight = add(p, small, per_channel, xs + 1, 0);
    double complex *y = is_given ? NULL : add(p, dtype, 4, xs, OUTPUT);
    double complex *mean = add(p, small, per_set, ss + is_batch, is_given ? 0 : OUTPUT);
    double complex *var = add(p, small, per_set, ss + is_batch, is_given ? 0 : OUTPUT);
    for (int64_t at = 0; is_given && at < ss[0] * sets; at++)
        set(&p->arrays[3], at, 3);
    double complex *g = p->kind == NORM_BACKWARD ? add(p, dtype, 4, xs, 0) : NULL;
    y = y ? y : add(p, dtype, 4, xs, OUTPUT);
    double complex *grad_weight = g ? add(p, small, per_channel, xs + 1, OUTPUT) : NULL;
    double complex *grad_bias = g ? add(p, small, per_channel, xs + 1, OUTPUT) : NULL;
    double complex sums[5 * 17] = {0}, products[5 * 17] = {0};
    double count = (double)total / (double)(ss[0] * sets);
    for (int pass = 0; pass < 3; pass++)
        for (int64_t at = 0; at < total; at++) {
            int64_t c = at / cells % xs[1], s = at / cells / width % (ss[0] * sets);
            double complex d = x[at] - mean[s], r = 1 / sqrt(creal(var[s]) + 1);
            if (pass == 0 && !is_given)
                mean[s] += x[at] / count;
            if (pass == 1 && !is_given)
                var[s] += d * d / count;
            if (pass == 1 && g) {
                sums[s] += g[at] * weight[c] / count;
                products[s] += g[at] * weight[c] * d * r / count;
                grad_weight[c] += g[at] * d * r;
                grad_bias[c] += g[at];
            }
            if (pass == 2)
                y[at] = r * (g ? g[at] * weight[c] - sums[s] - d * r * products[s] : d * weight[c]);
        }
}

static void make_problem(Problem *p, int problem_seed) {
    reseed(problem_seed);
    memset(p, 0, sizeof *p);
    p->kind = problem_seed % (OPERATORS + 6); /* the convolutions come up more often */
    p->kind = p->kind < OPERATORS ? p->kind
                                  : (Operator)PICK(CONV, CONV_WEIGHTS, CONV_WEIGHTS, CONV_INPUT);
    p->options = (gradops_options){sizeof p->options, (int32_t)PICK(1, 2, 2), 0, 0};
    int dtype = PICK(GRADOPS_FLOAT32, GRADOPS_FLOAT32, GRADOPS_FLOAT32, GRADOPS_FLOAT64,
                     GRADOPS_FLOAT16, GRADOPS_BFLOAT16, GRADOPS_COMPLEX64, GRADOPS_COMPLEX128);
    are_channels_last = below(4) == 0;
    if (p->kind <= CONV_BIAS)
        make_conv(p, dtype);
    else if (p->kind <= PAD_BACKWARD)
        make_pad(p, dtype);
    else if (p->kind == POOL)
        make_pool(p, real_dtype(dtype));
    else if (p->kind <= UNPOOL_BACKWARD)
        make_lookup(p, dtype);
    else if (p->kind <= INTERPOLATE_WEIGHT)
        make_interpolation(p, dtype);
    else if (p->kind <= GROUP_BACKWARD)
        make_group(p, dtype);
    else if (p->kind == TAKE)
        make_take(p, dtype);
    else if (p->kind == SAMPLE)
        make_sample(p, real_dtype(dtype));
    else if (p->kind >= NORM)
        make_norm(p, real_dtype(dtype));
    else if (p->kind >= GRID)
        make_grid(p, dtype);
    else if (p->kind >= RESIZE)
        make_resampling(p, dtype);
    else
        make_neighbours(p, real_dtype(dtype));
}

/* The answers are exact but for one rounding to the dtype, and for the error of transforms,
 * of a resampling's weights and of a norm's factors. */
static void check_answer(const Problem *p) {
    int tiled = p->kind < CONV_BIAS && (p->conv.algorithm == GRADOPS_WINOGRAD || p->forced);
    for (const Array *a = p->arrays + p->count - p->outputs; a < p->arrays + p->count; a++) {
        double rounding = itemsize(a) == 2 ? 0x1p-8 : 0x1p-24, largest = fmax(p->largest, 16);
        double weighted = p->kind >= RESIZE && p->kind < GRID ? 2e-7 * largest : 0;
        for (int64_t flat = 0; flat < a->count; flat++)
            largest = fmax(largest, tiled ? cabs(a->values[flat]) : 0);
        for (int64_t flat = 0; flat < a->count; flat++)
            REQUIRE(get(a, flat) == a->values[flat] ||
                    cabs(get(a, flat) - a->values[flat]) <=
                        rounding * cabs(a->values[flat]) + weighted +
                            (p->kind >= NORM ? 2e-6 : tiled * 5e-6 * largest));
    }
}

static void free_problem(Problem *p) {
    for (int at = 0; at < p->count; at++)
        free_array(&p->arrays[at]);
    if (p->layer)
        free_array(&p->bias);
    gradops_conv_layer_destroy(p->layer);
}
