/* All that the engine asks of the operating system, the CPU and the compiler. */
#ifndef GRADOPS_PLATFORM_H
#define GRADOPS_PLATFORM_H

#include <stddef.h>
#include <stdint.h>

#ifdef _WIN32 /* where the system's own printf has no %jd */
#define PRINTF_DIALECT gnu_printf
#else
#define PRINTF_DIALECT printf
#endif

/* Sets this thread's message and returns `status`. Print an int64_t with %jd. */
int fail(int status, const char *format, ...) __attribute__((format(PRINTF_DIALECT, 2, 3)));

/* How many of instruction_sets[], from the first on, this CPU can run. */
int count_usable_sets(void);

/* The CPU's family, or 0 if it is not AMD's. */
int amd_family(void);

/* The CPUs that the process's container may use, rounded up, or 0 if there is no quota. */
int64_t read_cpu_quota(void);

/* Memory for a workspace, on large pages where it is large, or NULL. Pass `owner` to free(). */
void *allocate_workspace(size_t size, void **owner);

/* The engine defines this, and it runs when the library loads. */
void start_engine(void);

#endif
