/* The four gradient operators from C99, with the caller's own workspace.
 *
 *   cc -std=c99 embed.c $(python -m gradops --cflags --libs) -o embed && ./embed
 */
#include <gradops.h>
#include <stdio.h>
#include <stdlib.h>

/* A C-contiguous tensor over an array, with its sizes listed. */
#define TENSOR(data, dtype, ...)                                                                   \
    gradops_make_tensor(data, dtype, sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t),           \
                        (int64_t[]){__VA_ARGS__}, NULL)
#define FLOATS(data, ...) TENSOR(data, GRADOPS_FLOAT32, __VA_ARGS__)

static void *workspace;
static size_t capacity, needed;

static void must(gradops_status status) {
    if (status != GRADOPS_OK) {
        fprintf(stderr, "gradops: %s\n", gradops_last_error());
        exit(EXIT_FAILURE);
    }
}

/* Takes the first phase's status, and grows the one workspace that all calls share. */
static void prepare(gradops_status status) {
    must(status);
    if (needed > capacity) {
        free(workspace);
        workspace = malloc(capacity = needed); /* if NULL, gradops tries for itself */
    }
}

static void expect(const char *name, const float *result, const float *right, int count) {
    for (int i = 0; i < count; i++)
        if (result[i] != right[i]) {
            fprintf(stderr, "%s: element %d is %g, not %g\n", name, i, result[i], right[i]);
            exit(EXIT_FAILURE);
        }
    printf("%s: ok\n", name);
}

static void convolution(void) {
    float x[] = {1, 2, 3, 4}, dy[] = {1, 1, 1, 1}, dw[2], db[1];
    gradops_tensor input = FLOATS(x, 1, 1, 4), grad_output = FLOATS(dy, 1, 1, 4);
    gradops_tensor grad_weight = FLOATS(dw, 1, 1, 2), grad_bias = FLOATS(db, 1);
    gradops_conv_desc desc = gradops_make_conv_desc(1);
    desc.kernel[0] = 2;
    desc.pad_high[0] = 1;
    prepare(gradops_conv_backward_weights_workspace_size(&desc, &grad_output, &input, &grad_weight,
                                                         &grad_bias, NULL, &needed));
    must(gradops_conv_backward_weights(&desc, &grad_output, &input, &grad_weight, &grad_bias, NULL,
                                       workspace, capacity));
    expect("conv weight", dw, (float[]){10, 9}, 2);
    expect("conv bias", db, (float[]){4}, 1);
}

static void padding(void) {
    float dy[] = {1, 2, 3, 4, 5}, dx[2];
    gradops_tensor grad_output = FLOATS(dy, 5), grad_input = FLOATS(dx, 2);
    gradops_pad_desc desc = {
        .struct_size = sizeof desc, .spatial_dims = 1, .low = {1}, .high = {2}};
    prepare(gradops_replication_pad_backward_workspace_size(&desc, &grad_output, &grad_input, NULL,
                                                            &needed));
    must(gradops_replication_pad_backward(&desc, &grad_output, &grad_input, NULL, workspace,
                                          capacity));
    expect("replication pad", dx, (float[]){3, 12}, 2);
}

static void interpolation(void) {
    float dy[] = {4, 8}, w[] = {0.5, 0.25, 0.25, 0.5, 0.25, 0.25}, df[3];
    int32_t neighbours[] = {0, 1, 2, 0, 0, 1};
    gradops_tensor grad_output = FLOATS(dy, 1, 1, 2), weight = FLOATS(w, 1, 2, 3);
    gradops_tensor idx = TENSOR(neighbours, GRADOPS_INT32, 1, 2, 3),
                   grad_features = FLOATS(df, 1, 1, 3);
    prepare(gradops_three_interpolate_backward_workspace_size(&grad_output, &idx, &weight,
                                                              &grad_features, NULL, &needed));
    must(gradops_three_interpolate_backward(&grad_output, &idx, &weight, &grad_features, NULL,
                                            workspace, capacity));
    expect("three interpolate", df, (float[]){8, 3, 1}, 3);
}

static void unpooling(void) {
    float dy[] = {1, 2, 3, 4}, dx[2];
    int64_t cells[] = {1, 3};
    gradops_tensor grad_output = FLOATS(dy, 4), grad_input = FLOATS(dx, 2);
    gradops_tensor indices = TENSOR(cells, GRADOPS_INT64, 2);
    prepare(gradops_max_unpool_backward_workspace_size(1, GRADOPS_DUPLICATES_ALL, &grad_output,
                                                       &indices, &grad_input, NULL, &needed));
    must(gradops_max_unpool_backward(1, GRADOPS_DUPLICATES_ALL, &grad_output, &indices, &grad_input,
                                     NULL, workspace, capacity));
    expect("max unpool", dx, (float[]){2, 4}, 2);

    /* A bad index is a status and a message, and the output stays as it was. */
    cells[0] = 0;
    cells[1] = 4;
    if (gradops_max_unpool_backward(1, GRADOPS_DUPLICATES_ALL, &grad_output, &indices, &grad_input,
                                    NULL, workspace, capacity) == GRADOPS_ERROR_INDEX)
        printf("handled: %s\n", gradops_last_error());
    expect("output kept", dx, (float[]){2, 4}, 2);
}

int main(void) {
    convolution();
    padding();
    interpolation();
    unpooling();
    printf("gradops %s ran on %s\n", gradops_version(), gradops_isa());
    free(workspace);
    return EXIT_SUCCESS;
}
