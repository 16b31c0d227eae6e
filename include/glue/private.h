/* The library's private entries, for the generated entry points, the Python binding and the tests.
 * They may change in any release. */
#ifndef GRADOPS_PRIVATE_H
#define GRADOPS_PRIVATE_H

#include "../gradops.h"
#include "../kernels/tuning.h"

/* One more data_algorithm, for programs that were not written for gradops. It runs Winograd for a
 * learned layer where that is faster, and else the direct algorithm. */
enum { GRADOPS_PRIVATE_DATA_CAREFUL = 256 };

/* One more algorithm, for a ConvPlan, which has named its choice. It is GRADOPS_AUTO, but chooses
 * as for planes, whatever the strides. */
enum { GRADOPS_PRIVATE_AUTO_AS_NAMED = 256 };

/* An operator's name, and its arguments in the order of gradops.h. */
typedef struct {
    const char *operator_name;
    const void *parameters; /* a struct that starts with its size */
    const gradops_tensor **tensors;
    int count;
    const gradops_options *options;
    int runs; /* with a workspace of `size` bytes; or else it only sets `size` */
    void *workspace;
    size_t *size;
} Request;

/* `summary` is NULL, or gets the Summary of the call's plan. */
gradops_status gradops_private_call(const Request *request, void *summary);

/* The convolution's methods from index 0 up, then NULL. */
const char *gradops_private_method(int index);

/* Later convolutions use this method, or fail if it does not apply. -1 ends that. */
void gradops_private_force_method(int index);

/* The record in use, which the benchmark changes to fit it. */
Tuning *gradops_private_tuning(void);

/* Plans are made for this record from now on, and must not be run, as this CPU may lack their
 * instructions. Returns its name, for each index from 0 up, then NULL. */
const char *gradops_private_plan_for(int index);

/* For the benchmark of scaling. Tasks then run one after the other, and `void function(int)` is
 * called before each with its loop's threads. It gets 0 when a call starts or a loop ends, and -1
 * when a call ends. NULL ends the watching. */
void gradops_private_watch_tasks(void *function);

/* A handler for XLA's foreign function interface, and what it has run. pyx/xla.pxd has the rest. */
void *gradops_private_xla_handler(void *call_frame);
int64_t gradops_private_xla_tally(int index);

/* For memory that is about to be written whole: its first touch then takes fewer faults. */
void gradops_private_prefer_large_pages(void *start, size_t size);

/* Idle OpenMP threads then sleep at once, at least for as long as the calling thread lives. */
void gradops_private_stop_spinning(void);

/* Runs later regions on the OpenMP runtime of a loaded library, if it has libgomp's interface. */
void gradops_private_adopt_openmp(const char *library);

#endif
