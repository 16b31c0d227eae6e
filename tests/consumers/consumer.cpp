#include <gradops.h>

#include <iostream>

int main() {
    const int64_t shape[] = {16, 28, 28, 128};
    gradops_tensor input = gradops_make_tensor(nullptr, GRADOPS_FLOAT32, 4, shape, nullptr);
    gradops_conv_desc desc = gradops_make_conv_desc(2);
    desc.kernel[0] = desc.kernel[1] = 3;
    desc.channels_last = 1;
    gradops_conv_info info{};
    info.struct_size = sizeof info;
    if (gradops_conv_describe(&desc, &input, 64, &info) != GRADOPS_OK)
        return 1;
    std::cout << (info.algorithm == GRADOPS_WINOGRAD) << ' ' << info.output_shape[1];
    for (int axis = 0; axis < 4; axis++)
        std::cout << ' ' << info.input_strides[axis];
}
