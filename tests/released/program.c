/* A program for the header in this folder. Each struct is followed by bytes that are not zero, and
 * that a later library must neither read nor write. */
#include <stdio.h>
#include <string.h>

#include "gradops.h"

#define FOLLOWED(type, name, ...)                                                                  \
    struct {                                                                                       \
        type it;                                                                                   \
        char after[8];                                                                             \
    } name = {__VA_ARGS__, "garbage"}
#define ROW(name, data, dtype, length)                                                             \
    FOLLOWED(gradops_tensor, name,                                                                 \
             gradops_make_tensor(data, dtype, 3, (int64_t[]){1, 1, length}, 0))

int main(void) {
    float x[] = {1, 2, 3, 4}, w[] = {1, -2}, y[3], dx[4], dw[2], padded[6], pooled[2];
    int64_t where[2];
    ROW(input, x, GRADOPS_FLOAT32, 4);
    ROW(weight, w, GRADOPS_FLOAT32, 2);
    ROW(output, y, GRADOPS_FLOAT32, 3);
    ROW(grad_input, dx, GRADOPS_FLOAT32, 4);
    ROW(grad_weight, dw, GRADOPS_FLOAT32, 2);
    ROW(wide, padded, GRADOPS_FLOAT32, 6);
    ROW(maxima, pooled, GRADOPS_FLOAT32, 2);
    ROW(indices, where, GRADOPS_INT64, 2);
    FOLLOWED(gradops_options, options, {sizeof(gradops_options), 1, 0, 0});
    FOLLOWED(gradops_conv_desc, conv, gradops_make_conv_desc(1));
    FOLLOWED(gradops_conv_info, info, {sizeof(gradops_conv_info)});
    FOLLOWED(gradops_pad_desc, pad, {sizeof(gradops_pad_desc), 1, {2}, {0}});
    FOLLOWED(gradops_pool_desc, pool, {sizeof(gradops_pool_desc), 1, 0, {2}, {2}, {1}, {0}});
    conv.it.kernel[0] = 2;

    const gradops_options *o = &options.it;
    if (gradops_conv_describe(&conv.it, &input.it, 1, &info.it) ||
        gradops_conv(&conv.it, &input.it, &weight.it, NULL, &output.it, o, NULL, 0) ||
        gradops_conv_backward_input(&conv.it, &output.it, &weight.it, &grad_input.it, o, NULL, 0) ||
        gradops_conv_backward_weights(&conv.it, &output.it, &input.it, &grad_weight.it, NULL, o,
                                      NULL, 0) ||
        gradops_replication_pad(&pad.it, &input.it, &wide.it, o, NULL, 0) ||
        gradops_max_pool(&pool.it, &input.it, &maxima.it, &indices.it, o, NULL, 0))
        return puts(gradops_last_error()), 1;
    printf("%d %s, %g %g %g, %g %g, %g %g, %g %g, %g %d\n", (int)info.it.output_shape[2],
           info.after, y[0], y[1], y[2], dx[0], dx[3], dw[0], dw[1], padded[2], padded[3],
           pooled[1], (int)where[1]);
    return 0;
}
