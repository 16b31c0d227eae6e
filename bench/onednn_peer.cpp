// oneDNN's float32 weight gradient on its own favourite layouts, with no reorder timed.
//
// Standard input gives six lines of integers (the input's, output's and weight's shapes, then
// stride, padding and dilation), and the bytes of the input and of the output's gradient. The
// weight's gradient goes to standard output. After that each byte read times the primitive once,
// and is answered with the seconds it took, as a double.
#include <chrono>
#include <dnnl.hpp>
#include <iostream>
#include <sstream>

using dnnl::memory;

static memory::dims read_sizes() {
    std::string line;
    std::getline(std::cin, line);
    std::istringstream words(line);
    memory::dims sizes;
    for (memory::dim size; words >> size;)
        sizes.push_back(size);
    return sizes;
}

static memory::desc any_layout(const memory::dims &shape) {
    return {shape, memory::data_type::f32, memory::format_tag::any};
}

static memory::desc c_order(const memory::dims &shape) {
    memory::dims strides(shape.size(), 1);
    for (size_t axis = shape.size() - 1; axis > 0; axis--)
        strides[axis - 1] = strides[axis] * shape[axis];
    return {shape, memory::data_type::f32, strides};
}

int main() {
    memory::dims input = read_sizes(), output = read_sizes(), weight = read_sizes();
    memory::dims stride = read_sizes(), padding = read_sizes(), dilation = read_sizes();
    for (memory::dim &gap : dilation)
        gap -= 1;
    if (memory::dim groups = input[1] / weight[1]; groups > 1) {
        weight[0] /= groups;
        weight.insert(weight.begin(), groups);
    }

    dnnl::engine engine(dnnl::engine::kind::cpu, 0);
    dnnl::stream stream(engine);
    auto algorithm = dnnl::algorithm::convolution_auto;
    dnnl::convolution_forward::primitive_desc forward(
        engine, dnnl::prop_kind::forward_training, algorithm, any_layout(input), any_layout(weight),
        any_layout(output), stride, dilation, padding, padding);
    dnnl::convolution_backward_weights::primitive_desc backward(
        engine, algorithm, any_layout(input), any_layout(weight), any_layout(output), stride,
        dilation, padding, padding, forward);

    auto receive = [&](const memory::desc &layout) {
        memory plain(c_order(layout.get_dims()), engine), blocked(layout, engine);
        std::cin.read(static_cast<char *>(plain.get_data_handle()), plain.get_desc().get_size());
        dnnl::reorder(plain, blocked).execute(stream, plain, blocked);
        stream.wait();
        return blocked;
    };
    memory result(backward.diff_weights_desc(), engine), plain(c_order(weight), engine);
    std::unordered_map<int, memory> arguments = {
        {DNNL_ARG_SRC, receive(backward.src_desc())},
        {DNNL_ARG_DIFF_DST, receive(backward.diff_dst_desc())},
        {DNNL_ARG_DIFF_WEIGHTS, result}};
    dnnl::convolution_backward_weights primitive(backward);
    primitive.execute(stream, arguments);
    dnnl::reorder(result, plain).execute(stream, result, plain);
    stream.wait();
    std::cout.write(static_cast<char *>(plain.get_data_handle()), plain.get_desc().get_size())
        .flush();

    while (std::cin.get() != EOF) {
        double seconds = 0;
        for (int run = 0; run < 2; run++) { // the first wakes the threads
            auto start = std::chrono::steady_clock::now();
            primitive.execute(stream, arguments);
            stream.wait();
            seconds =
                std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
        }
        std::cout.write(reinterpret_cast<char *>(&seconds), sizeof seconds).flush();
    }
}
