/* All that gradops assumes of one kind of CPU. tuning.c has the records. */
#ifndef GRADOPS_TUNING_H
#define GRADOPS_TUNING_H

#include <stdint.h>

/* In cycles of one core, counted at 3 GHz. They choose between methods, and say what is worth a
 * thread. `./dev bench tuning` times every method, and fits all but the last two. */
typedef struct {
    double multiply_add; /* of a vector, in a register tile */
    double inner_term; /* the same in the inner product; 9 keeps it from a CPU that was not timed */
    double load;       /* of a vector or a broadcast, in a register tile */
    double shifted_load; /* of a vector at any address, with its multiply-add */
    double dot;          /* to end one, or a run of one */
    double latency;      /* the least that one term of a register tile takes */
    double tile;         /* to start a register tile and store its sums */
    double copied_byte;  /* moved along rows */
    double transposed_byte;
    double lone_element; /* moved without vectors */
    double chunk;        /* to set one up */
    double splat_run;    /* to add one to the sums, beside its bytes */
    double splat_byte;
    double point_product; /* a cycle of a register tile, when its operands are Winograd's points */
    double point_vector;  /* to transform one */
    double butterfly;     /* a vector, in one level of an FFT */
    double stencil_pass;  /* to start a pass down a vector of columns */
    double stencil_row;   /* one row of that pass, beside its loads and products */
    double streamed_byte; /* that a kernel reads or writes where it lies */
    double fetched_byte;  /* of a prepared filter, which the other layers have pushed out */
    double pair_product;  /* a cycle of a register tile, when its operands are pairs of bfloat16 */
} Costs;

/* In bytes. They follow from a core's caches. */
typedef struct {
    int64_t strip;         /* of a source, which stays in L1 while the filter streams by */
    int64_t sparse_pass;   /* of a filter, which stays in L1 while a sparse source streams by */
    int64_t panel;         /* a packed chunk of a filter, in L2 */
    int64_t patch;         /* a copied chunk of a source, in L2 */
    int64_t spectra;       /* the longest sequence of the FFT, and all those of a block */
    int64_t largest_patch; /* where a block that fits L2 would be too small */
    int64_t kept;          /* what stays in L3 until it is used again */
} Budgets;

/* The most rows that a register tile takes. The integer registers limit them, as each holds a
 * row's pointer. A tile of half the width takes more, to have enough sums to hide the latency. */
enum { TILE_ROWS = 6, NARROW_ROWS = 9 };
typedef struct {
    int rows, narrow_rows;
} TileRows;

/* How PyTorch's own kernels run there. */
typedef struct {
    int64_t few_elements;  /* in an input, under which oneDNN's cost for a call decides */
    int64_t many_elements; /* over which the arrays leave the cache, and prefetches gain */
    int has_slow_mkl;      /* it uses AVX-512 only on Intel's CPUs, which here halves the peak */
} Peers;

/* A CPU gets the last record for its vectors whose AMD family it has reached. Others have 0. */
typedef struct {
    char *name;
    int vector_bytes, least_amd_family;
    int is_fitted; /* to timings on such a CPU; or else it is derived from another record */
    Budgets bytes;
    TileRows tiles;
    Peers peers;
    Costs cycles;
} Tuning;

extern Tuning records[]; /* they end with one that has no name */

#endif
