/* Loads the library, makes a threaded call and unloads it. Its threads, and a later fork, must
 * then not run code that is gone.
 *
 * usage: unload LIBRARY
 */
#include <dlfcn.h>
#include <gradops.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

int main(int count, char **arguments) {
    static float data[1 << 20], sums[4];
    for (int turn = 0; count == 2 && turn < 3; turn++) {
        void *library = dlopen(arguments[1], RTLD_NOW);
        __typeof__(gradops_conv_backward_bias) *sum = dlsym(library, "gradops_conv_backward_bias");
        int64_t shape[] = {1, 4, 1 << 18};
        gradops_conv_desc desc = gradops_make_conv_desc(1);
        gradops_tensor gradient = gradops_make_tensor(data, GRADOPS_FLOAT32, 3, shape, NULL);
        gradops_tensor bias = gradops_make_tensor(sums, GRADOPS_FLOAT32, 1, shape + 1, NULL);
        gradops_options options = {sizeof options, 2, 0, 0};
        if (sum(&desc, &gradient, &bias, &options, NULL, 0) || dlclose(library))
            return 1;
        usleep(50000);
    }
    if (!fork())
        _exit(0);
    return wait(NULL) < 0;
}
