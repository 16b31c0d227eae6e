/* Classifies a photograph with a pretrained ResNet-18, with no Python in the process.
 *
 *   python examples/export_resnet.py
 *   cc -O2 examples/classify.c $(python -m gradops --cflags --libs) -lm -o classify
 *   ./classify resnet18.bin classes.txt cat.ppm [logits.bin]
 *
 * All is planned, packed and allocated first. A run is then one call for each layer. */
#include <gradops.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { SIDE = 224, CLASSES = 1000, MOST_STEPS = 32, RUNS = 21 };

/* One image of activations: (height, width, channels) in memory, which runs fastest. */
typedef struct {
    void *data;
    int64_t shape[3], strides[3]; /* channels, height, width */
} Image;

typedef struct {
    gradops_conv_layer *layer; /* NULL for the max pool */
    Image input, output;
    gradops_options options;
} Step;

typedef struct {
    FILE *weights;
    Step steps[MOST_STEPS];
    int count;
    gradops_pool_desc pool;
    void *workspace;
    size_t workspace_size;
} Network;

static void require(int holds, const char *what, const char *cause) {
    if (!holds) {
        fprintf(stderr, "classify: %s: %s\n", what, cause);
        exit(1);
    }
}

static void check(gradops_status status) { require(!status, "gradops", gradops_last_error()); }

static FILE *open_file(const char *path, const char *mode) {
    FILE *file = fopen(path, mode);
    require(file != NULL, path, "cannot be opened");
    return file;
}

/* On a cache line, so that no vector straddles two. It lasts as long as the program. */
static void *allocate(size_t size) {
    char *memory = malloc(size + 64);
    require(memory != NULL, "memory", "there is too little");
    return memory + -(uintptr_t)memory % 64;
}

static Image new_image(int64_t channels, int64_t side) {
    return (Image){allocate(channels * side * side * sizeof(float)),
                   {channels, side, side},
                   {1, side * channels, channels}};
}

static gradops_tensor tensor_of(const Image *image) {
    return gradops_make_tensor(image->data, GRADOPS_FLOAT32, 3, image->shape, image->strides);
}

/* With `size`, says how much workspace a step needs. Without, runs it. */
static void call(const Network *net, const Step *step, size_t *size) {
    gradops_tensor input = tensor_of(&step->input);
    gradops_tensor output = tensor_of(&step->output);
    const gradops_options *options = &step->options;
    if (step->layer && size)
        check(gradops_conv_layer_workspace_size(step->layer, &input, &output, options, size));
    else if (step->layer)
        check(gradops_conv_layer_run(step->layer, &input, &output, options, net->workspace,
                                     net->workspace_size));
    else if (size)
        check(gradops_max_pool_workspace_size(&net->pool, &input, &output, NULL, options, size));
    else
        check(gradops_max_pool(&net->pool, &input, &output, NULL, options, net->workspace,
                               net->workspace_size));
}

static Image add_step(Network *net, gradops_conv_layer *layer, Image input, Image output,
                      int adds) {
    Step *step = &net->steps[net->count++];
    size_t size;
    *step = (Step){layer, input, output, {sizeof(gradops_options), 0, adds, 0}};
    call(net, step, &size);
    net->workspace_size = size > net->workspace_size ? size : net->workspace_size;
    return output;
}

enum { LINEAR = 0, RELU = 1, RESIDUAL = 2 };

/* The next layer of the file. A residual one adds to what its output holds. */
static Image add_conv(Network *net, Image input, Image output, int64_t kernel, int kind) {
    gradops_conv_desc desc = gradops_make_conv_desc(2);
    desc.data_algorithm = GRADOPS_DATA_AUTO;
    for (int axis = 0; axis < 2; axis++) {
        desc.kernel[axis] = kernel;
        desc.stride[axis] = input.shape[1] / output.shape[1];
        desc.pad_low[axis] = desc.pad_high[axis] = kernel / 2;
    }
    int64_t shape[] = {output.shape[0], input.shape[0], kernel, kernel};
    size_t count = shape[0] * shape[1] * kernel * kernel;
    float *values = malloc((count + shape[0]) * sizeof(float));
    require(values &&
                fread(values, sizeof(float), count + shape[0], net->weights) == count + shape[0],
            "the weights", "they end too soon");

    gradops_tensor like = tensor_of(&input);
    gradops_tensor weight = gradops_make_tensor(values, GRADOPS_FLOAT32, 4, shape, NULL);
    gradops_tensor bias = gradops_make_tensor(values + count, GRADOPS_FLOAT32, 1, shape, NULL);
    const double relu[] = {0, INFINITY};
    gradops_conv_layer *layer;
    check(
        gradops_conv_layer_create(&desc, &like, &weight, &bias, kind & RELU ? relu : NULL, &layer));
    free(values); /* the layer has its own copy */
    return add_step(net, layer, input, output, (kind & RESIDUAL) != 0);
}

/* The mean of each channel is a depthwise convolution with one weight everywhere. */
static Image add_mean(Network *net, Image input) {
    int64_t side = input.shape[1], shape[] = {input.shape[0], 1, side, side}, strides[4] = {0};
    float share = 1.0f / (side * side);
    gradops_conv_desc desc = gradops_make_conv_desc(2);
    desc.groups = shape[0];
    desc.kernel[0] = desc.kernel[1] = side;
    gradops_tensor like = tensor_of(&input);
    gradops_tensor weight = gradops_make_tensor(&share, GRADOPS_FLOAT32, 4, shape, strides);
    gradops_conv_layer *layer;
    check(gradops_conv_layer_create(&desc, &like, &weight, NULL, NULL, &layer));
    return add_step(net, layer, input, new_image(shape[0], 1), 0);
}

/* Returns where the logits will be. */
static float *build(Network *net, Image photograph) {
    Image x = add_conv(net, photograph, new_image(64, SIDE / 2), 7, RELU);
    net->pool = (gradops_pool_desc){.struct_size = sizeof net->pool,
                                    .spatial_dims = 2,
                                    .kernel = {3, 3},
                                    .stride = {2, 2},
                                    .padding = {1, 1},
                                    .dilation = {1, 1}};
    x = add_step(net, NULL, x, new_image(64, SIDE / 4), 0);
    for (int64_t channels = 64, side = SIDE / 4; channels <= 512; channels *= 2, side /= 2) {
        Image middle = new_image(channels, side);
        for (int block = 0; block < 2; block++) {
            add_conv(net, x, middle, 3, RELU);
            if (x.shape[0] != channels)
                x = add_conv(net, x, new_image(channels, side), 1, LINEAR);
            add_conv(net, middle, x, 3, RESIDUAL | RELU);
        }
    }
    x = add_conv(net, add_mean(net, x), new_image(CLASSES, 1), 1, LINEAR);
    require(fgetc(net->weights) == EOF, "the weights", "there are too many");
    net->workspace = allocate(net->workspace_size);
    return x.data;
}

/* Scales the pixels as they were in training. */
static Image read_photograph(const char *path) {
    static const float mean[] = {0.485f, 0.456f, 0.406f}, deviation[] = {0.229f, 0.224f, 0.225f};
    static unsigned char pixels[SIDE * SIDE * 3];
    FILE *file = open_file(path, "rb");
    int width, height, most;
    require(fscanf(file, "P6 %d %d %d", &width, &height, &most) == 3 && fgetc(file) != EOF &&
                width == SIDE && height == SIDE && most == 255 &&
                fread(pixels, sizeof pixels, 1, file) == 1,
            path, "expected a binary PPM of 224 by 224 pixels");
    fclose(file);
    Image image = new_image(3, SIDE);
    for (size_t at = 0; at < sizeof pixels; at++)
        ((float *)image.data)[at] = (pixels[at] / 255.0f - mean[at % 3]) / deviation[at % 3];
    return image;
}

static double seconds_to_run(const Network *net) {
    struct timespec start, end;
    timespec_get(&start, TIME_UTC);
    for (int at = 0; at < net->count; at++)
        call(net, &net->steps[at], NULL);
    timespec_get(&end, TIME_UTC);
    return (double)(end.tv_sec - start.tv_sec) + 1e-9 * (end.tv_nsec - start.tv_nsec);
}

static int compare(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static void print_likeliest(const float *logits, const char *path) {
    int best = 0;
    double total = 0;
    for (int at = 0; at < CLASSES; at++)
        best = logits[at] > logits[best] ? at : best;
    for (int at = 0; at < CLASSES; at++)
        total += exp(logits[at] - logits[best]);
    FILE *names = open_file(path, "r");
    char name[256];
    for (int at = 0; at <= best; at++)
        require(fgets(name, sizeof name, names) != NULL, path, "expected 1000 lines");
    fclose(names);
    printf("%.0f%% %s", 100 / total, name);
}

int main(int count, char **arguments) {
    require(count == 4 || count == 5, "usage", "classify WEIGHTS CLASSES PHOTOGRAPH [LOGITS]");
    Network net = {.weights = open_file(arguments[1], "rb")};
    const float *logits = build(&net, read_photograph(arguments[3]));
    fclose(net.weights);

    double seconds[RUNS];
    for (int run = 0; run < RUNS; run++)
        seconds[run] = seconds_to_run(&net);
    qsort(seconds, RUNS, sizeof *seconds, compare);
    print_likeliest(logits, arguments[2]);
    printf("median of %d runs: %.2f ms\n", RUNS, 1e3 * seconds[RUNS / 2]);
    if (count == 5) {
        FILE *file = open_file(arguments[4], "wb");
        require(fwrite(logits, sizeof *logits, CLASSES, file) == CLASSES && !fclose(file),
                arguments[4], "cannot be written");
    }
    for (int at = 0; at < net.count; at++)
        gradops_conv_layer_destroy(net.steps[at].layer);
    return 0;
}
