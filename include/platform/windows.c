/* What Windows needs when the library loads. */
#ifdef _WIN32
#include <windows.h>

/* OpenMP's threads run this library's code, and would outlive a FreeLibrary(). */
__attribute__((constructor)) static void stay_loaded(void) {
    HMODULE self;
    GetModuleHandleExA(GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_PIN,
                       (const char *)stay_loaded, &self);
}
#endif
