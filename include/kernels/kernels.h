/* The table through which the engine reaches the SIMD leaf kernels.
 *
 * kernels.c is compiled once per instruction set and precision, and each copy fills one table.
 * "Real" is that precision, float or double. All strides and offsets count bytes. Unless it says
 * so, no kernel touches a byte before the first or after the last element that it is given. */
#ifndef GRADOPS_KERNELS_H
#define GRADOPS_KERNELS_H

#include <stdint.h>

#include "tuning.h"

/* One more dtype, which is only ever read: two bfloat16 values that lie `partner` bytes apart. A
 * move joins them into the 32 bits of one float. */
enum { BFLOAT16_PAIR = 0x710 };

/* One side of a Move: planes of rows of columns, of a real float dtype. */
typedef struct {
    char *data;
    int64_t strides[3];
    int dtype;
    int64_t partner;
} MoveSide;

typedef struct {
    MoveSide to, from_;
    int64_t shape[3];
} Move;

/* What a kernel does to its sums as it stores them, in this order. */
typedef struct {
    const char *bias;   /* NULL, or reals to add */
    int overwrite;      /* else it adds what the result holds */
    const char *bounds; /* NULL, or a low and a high real to clip to */
} Epilogue;

/* to = f(sign * sums + addend), over planes of rows of adjacent reals, where f is the clip or the
 * activation. The addend may repeat one real along a row, or have NULL data. */
typedef struct {
    MoveSide to, sums, addend;
    int64_t shape[3];
    int sign;
    const char *bounds;
    int activation; /* a gradops_activation */
    double slope;
} Finish;

/* A real of a row that is the sum of a few of the source's row, and not only of its own. */
enum { MOST_END_TERMS = 8, MOST_FOLD_ENDS = 16 };
typedef struct {
    int64_t at, terms;
    int64_t sources[MOST_END_TERMS];
} FoldEnd;

/* What a Move adds up for each element: the source shifted by each offset, in order. */
typedef struct {
    const int64_t *offsets; /* the first is 0 */
    int64_t count;
    int accumulate;
    int64_t end_count;
    const FoldEnd *ends;
} Fold;

/* A few rows of a matrix product:
 *
 *   sums[row, column] (+)= sum over term of source[rows[row] + terms[term]] * filter[term, column]
 *
 * The two offset tables are what make a convolution of it. */
typedef struct {
    const char *source;
    int64_t *rows, *terms;
    int64_t row_count, term_count;
    const char *filter;   /* panels of tile_vectors vectors of columns */
    int64_t vectors;      /* of columns, in all */
    int64_t term_stride;  /* within a panel */
    int64_t panel_stride; /* between panels */
    char *sums;
    int64_t sums_stride; /* between rows */
    int64_t *targets;    /* NULL, or each row goes to `results` at this offset instead */
    char *results;
    int continues;     /* the results also get what `sums` holds, from the chunks before */
    int narrows;       /* the results are bfloat16 */
    Epilogue epilogue; /* its bias has a real for each column */
    char *spare;       /* room for a strip's sums, on their way to an epilogue of several steps */
    const char *ahead; /* memory to prefetch meanwhile, at these offsets */
    const int64_t *ahead_offsets;
    int64_t ahead_count;
} Strip;
enum { POSITION_VECTORS = 8 };

/* A part of a Strip's terms: a vector of them or more, at most SPARSE_TERMS, and adjacent in the
 * source. The strip has any number of rows, at most SPARSE_VECTORS vectors, and full-width panels.
 */
enum { SPARSE_VECTORS = 8, SPARSE_TERMS = 64 };
typedef struct {
    char *partial; /* SPARSE_VECTORS for each row, which carry its sums from pass to pass */
    int is_first, is_last;
} SparsePass;

/* One vector of the rows or columns of an inner product, of which so many lanes exist. Its terms
 * are copied and scaled. The lanes' excesses and their units follow as two more terms. */
typedef struct {
    char *to;
    const char *from_;
    int64_t to_stride, from_stride, terms, lanes;
} Balance;

/* Both operands are balanced. The source has BALANCED_ROWS for each term, and the filter has
 * inner_vectors. Each sum's power lies `powers` bytes after it. */
enum { BALANCED_ROWS = 16 };
typedef struct {
    const char *source, *filter;
    char *sums;
    int64_t terms, sums_stride, powers;
    int overwrites;
} InnerTile;

/* Memory that a kernel prefetches in order while it runs: so many lines before each tile. */
typedef struct {
    const char *next;
    int64_t lines;
} Stream;

/* Makes each row of a depthwise product a line of positions, and each term a line of 3, 5 or 7
 * neighbouring taps. Position i meets the source's cells from first_cell + i on, and skips
 * those that lie outside. */
enum { LINE_POSITIONS = 7 }; /* of a tile */
typedef struct {
    int64_t positions, taps, first_cell, cells;
    int64_t position_bytes, tap_bytes, cell_bytes;
} Line;

enum { INTERLEAVED_ROWS = 6 };
/* A few rows of a product of cells. A cell is adjacent channels, which come in groups:
 *
 *   results[targets[row], channel] (+)= sum over term of
 *       source[rows[row] + terms[term], the start of its group] * filter[weights[term], channel]
 */
typedef struct {
    const char *source, *filter;
    char *results;
    int64_t *rows, *targets, *terms, *weights;
    int64_t row_count, term_count, channels;
    int64_t width, source_width; /* the channels of a group, in the results and in the source */
    int rows_are_taps; /* then the rows also count the source's channels, else the terms */
    Epilogue epilogue;
    Stream streams[2]; /* of the source, and of the other large array */
    Line line;         /* if it has any positions */
} Interleaved;

/* sums[row] += source[rows[row]] . filter, over `length` adjacent elements. */
enum { DOT_ROWS = 4 };
typedef struct {
    const char *source, *filter;
    const int64_t *rows;
    int64_t count, length;
    int dtype, filter_dtype; /* they differ only if it repeats */
    int repeats;             /* the filter is one element, as the bias's ones are */
    char *sums;
} Dots;

/* One vector of a row of positions. Masks have a bit for each lane. */
enum { MOST_STENCIL_SIDE = 5 };
typedef struct {
    int64_t source, positions;         /* offsets */
    int32_t inside[MOST_STENCIL_SIDE]; /* the source cells that exist, at each shift */
    int32_t wanted[2];                 /* the positions that do */
} StencilColumn;

typedef struct {
    char *data;
    int64_t plane_stride, row_stride, column_stride; /* the last is between the taps of a row */
    int64_t ahead;                                   /* how far on to prefetch */
} StencilSide;

/* For each plane and column, over a tile of taps and `height` rows of positions:
 *
 *   positions[row] (+)= bias + sum over y and x of source[row + y, x] * taps[y, x]
 *   taps[y, x] += sum over row of source[row + y, x] * positions[row], if it `sums_taps`
 *
 * A tap is a vector if it is summed, and else a real. The source is zero but for `rows`
 * rows from `top`.
 *
 * A 3x3 tile can have a stride of 2 both ways. If it `skips`, the source is the wide side: `inside`
 * covers two vectors of it, and the last lane is unused. If it `spreads`, the positions are:
 * `wanted` covers two vectors of them, and the first meets the taps 0 and 2 of a row. */
typedef struct {
    StencilSide source, positions, taps;
    const StencilColumn *columns;
    int64_t planes, count, height, top, rows, tile_rows, tile_columns;
    Epilogue epilogue;
    int64_t bias_stride; /* between planes */
    int sums_taps, skips, spreads;
    int starts_odd; /* the first row that it spreads to meets only tap 1 of a column */
} Stencil;

/* taps[y, x] += sum over samples and cells of gradient[cell - (y - 1) rows] * source[cell + x - 1]
 *
 * A tap is a vector. Each vector of cells has six masks: for x from 0 to 2, and then for y. */
typedef struct {
    const char *source, *gradient;
    const uint16_t *masks;
    char *taps;
    int64_t vectors, row_bytes, ahead;
    int64_t samples, source_stride, gradient_stride;
} WholePlanes;

/* Winograd tiles of `vectors` vectors of channels. Along each of two axes a tile has `size`
 * cells and 4 to 6 points, or, where size is 1, is left as it is.
 *
 * A tile's power is a sum of squares that says how large its values are. A source has it in the
 * place of one more point, and so do the sums. Transforming the sums gives the results' power. */
typedef struct {
    char *cells;
    const int64_t *origins; /* of each tile, from cells */
    int64_t count, vectors;
    int64_t size[2], cell_strides[2], point_counts[2];
    char *points, *powers;
    int64_t tile_stride, point_stride;
} Tiles;

/* The results of one tile, each a row of adjacent lanes. A result is in doubt if its square is
 * under its share of the lane's power. */
enum { MOST_TEETH = 25 };
typedef struct {
    const char *results, *powers;
    int64_t lanes, power_stride; /* all lanes have one power if that is 0 */
    int64_t count, offsets[MOST_TEETH];
    double shares[MOST_TEETH];
    uint16_t marks[MOST_TEETH]; /* a bit for each lane of one vector that is in doubt */
    int64_t marked;             /* how many bits that is; all are set if a power is not finite */
} Doubts;

/* Splits each block of a complex sequence in two, once or twice, or joins them again.
 * conv/fourier.pyx has the idea. A block's root is a vector of real parts, and one of imaginary
 * parts. */
typedef struct {
    char *data;
    int64_t imaginary; /* from a real part to its imaginary part */
    int64_t blocks, block_bytes;
    const char *roots;
    int levels, inverse;
} Butterflies;

/* How elements compare. A bfloat16 is the top of a float, so it counts as a real beside those. */
enum { AS_INTEGERS = 0, AS_REALS = 1, AS_NARROW_FLOATS = 2 };

/* Rows of pooling windows that have the same taps. `input` is at their first tap, and an address in
 * `cells` is that tap's index. The lanes hold a row's windows, whose elements lie `step` apart, or
 * anyhow if that is 0. If it `scans`, a row is one window and the lanes hold its adjacent taps. */
typedef struct {
    MoveSide input, cells, output, indices;
    int64_t rows, columns;
    int64_t taps[3], tap_strides[3], tap_cells[3];
    int64_t ahead; /* how far on to prefetch */
    int itemsize, order, step, scans;
    uint64_t special; /* a float's infinity, or the bit that makes an integer signed */
} Maxima;

/* Planes of rows of adjacent columns, all of one dtype. Each channel has a real in each list, and
 * is a row or a column. A unit is a power of two that keeps d = input * unit - centre in range:
 *
 *   formula          result                                   sums, products
 *   NORM_OUTPUT      d * slope + offset                       d, d * d
 *   NORM_GRADIENT    d * slope + offset + gradient * scale    gradient, gradient * d
 *   PRELU_GRADIENT   gradient, times scale unless input > 0
 *   LAYER_OUTPUT     NORM_OUTPUT's, times weight, plus bias
 *   LAYER_GRADIENT   NORM_GRADIENT's, where the gradient is first multiplied by weight
 *
 * PReLU's `terms` are 0 where input > 0, and else input * gradient. A layer norm's channels are the
 * rows, and it has a weight and a bias for each column. Mapping its gradient also adds to each
 * column's gradients of those two. The lists have room for a whole vector. */
enum { NORM_OUTPUT = 0, NORM_GRADIENT = 1, PRELU_GRADIENT = 2 };
enum { LAYER_OUTPUT = 3, LAYER_GRADIENT = 4 };
typedef struct {
    MoveSide input, gradient, result, terms;
    int64_t shape[3];
    int formula, are_columns;
    const char *units, *centres, *slopes, *offsets, *scales;
    char *sums, *products;
    const char *weights, *biases;
    char *grad_weights, *grad_biases;
} Channels;

/* A row of results is the sum of `count` rows from `first`, with the weights from this one on. */
typedef struct {
    int32_t first, count, weights;
    int32_t has_zeros; /* among its weights; those rows are skipped, as they may hold a NaN */
} Window;

/* A chunk of a grid's points. Each has the row of its lowest corner, which is its cells times the
 * strides, and a bit for each corner that lies outside. The reals are lists of CORNER_PITCH: one
 * for each axis, X first, or one for each corner. The nearest cell counts as the first of four
 * corners.
 */
enum { GRID_POINTS = 512, CORNER_PITCH = GRID_POINTS + 16 };
typedef struct {
    char *coordinates, *slopes, *weights;
    int64_t *rows;
    int32_t *outside;
    int64_t count, sizes[3], strides[3];
    int64_t corners[8]; /* the rows from the lowest corner to each */
    int axes, is_linear, padding, align_corners, is_gradient;
    int32_t band[2];  /* the first cell of the last axis that is inside, and how many are */
    int32_t reach[2]; /* the lowest and the highest cell of that axis that a point has */
} GridPoints;

/* Of points that are `count` x's, then as many y's and z's. */
enum { MOST_DISTANCES = 64 };
typedef struct {
    const double *points, *target;
    int64_t count;
    double bound;
    const double *bounds; /* NULL, or instead one for each point */
    double *measures;     /* room for MOST_DISTANCES squared distances */
} Distances;

/* Entries that each have a row of `width` reals, and name `fan` rows of a table. If that is 4 or 8,
 * they are GridPoints. */
enum { ROW_BYTES = 64 }; /* the width that is fastest */
typedef struct {
    char *table, *values;
    const int64_t *rows;
    char *weights; /* a real for each named row, unless that is only one */
    int64_t table_rows, count, fan, width;
    int64_t pitch; /* reals from a row of the table to the next */
    /* NULL, or what a scatter prefetches: the next entries' values, a run for each real of a row */
    const char *next;
    int64_t next_stride;
    const int32_t *outside;
    const int64_t *corners;
    const char *shares; /* of the higher cell, in a list for each axis */
} Entries;

/* Rows of `width` adjacent values, each of which is added to a row of a table. An item is the
 * values' offset times BAND_ROWS, plus the table's row. MOST_ITEMS_AHEAD more items are read. */
enum { BAND_ROWS = 512, MOST_ITEMS_AHEAD = 48 };
typedef struct {
    char *table;
    const char *values;
    const int64_t *items;
    int64_t count, width, pitch;
    int dtype, repeats; /* one value along each row */
} Fetched;

/* Entries that each have so many runs of `width` reals, side by side. Each run is added to the sums
 * at its entry's start plus its own offset. */
typedef struct {
    char *sums;
    const char *values;
    const int64_t *starts, *offsets;
    int64_t count, runs, width;
    int64_t values_stride; /* between entries */
} Runs;

typedef struct {
    int dtype, itemsize; /* of real */
    int lanes;           /* reals in a vector */
    int tile_vectors, inner_rows, inner_vectors, stencil_side;
    int dots_pairs; /* `multiply` has an instruction for a pair of bfloat16 terms */

    /* Copies and converts. Fast where the columns of `to` are adjacent, and the columns or
     * rows of `from_` are adjacent or every other element. */
    void (*move)(const Move *);
    /* Rounds once. Both sides have one dtype, and at least 16 bytes of reals' worth of adjacent
     * columns. */
    void (*fold)(const Move *, const Fold *);

    /* At most TILE_ROWS rows, or NARROW_ROWS with half of tile_vectors. Source elements are reals.
     */
    void (*multiply)(const Strip *);
    /* The same, but each real of both operands is two bfloat16 terms. Only the tables of floats
     * have these: one for any CPU, and one that needs AVX512-BF16. */
    void (*multiply_pairs)(const Strip *);
    void (*dot_pairs)(const Strip *);
    /* At most NARROW_ROWS rows and one vector of columns. Source elements are vectors too,
     * so each lane is a product of its own. */
    void (*multiply_lanewise)(const Strip *);
    void (*multiply_interleaved)(const Interleaved *);

    void (*multiply_sparse)(const Strip *, const SparsePass *);
    void (*balance)(const Balance *);
    void (*inner_tile)(const InnerTile *);
    /* sums[row, i] (+)= sum over term of filter[term, row] * source[terms[term] + i], where i runs
     * over a multiple of POSITION_VECTORS vectors. The filter has no gaps. */
    void (*multiply_long_rows)(const Strip *);
    void (*add_dots)(const Dots *);
    void (*run_stencil)(const Stencil *);
    void (*sum_whole_planes)(const WholePlanes *); /* NULL without masked loads */

    void (*transform_source)(const Tiles *); /* as many cells as points */
    void (*transform_filter)(const Tiles *); /* 2 or more cells, and fewer than points */
    void (*transform_sums)(const Tiles *);   /* the reverse */
    /* Estimates the sums' power from the source's power and four of the filter's points, at
     * these offsets: two that mix all the cells of a tile, and then the first and the last. */
    void (*multiply_powers)(const Strip *, const int64_t *points);
    /* Marks the first vector from this lane on that has a doubt. Returns its lane, or `lanes`. */
    int64_t (*find_doubts)(Doubts *, int64_t lane);
    /* Multiplies the two sides, which have one dtype and any strides, and sums that. */
    double (*sum_products)(const Move *);

    void (*run_butterflies)(const Butterflies *);
    /* sums (+)= source * conj(filter) / their length. The real parts take `imaginary` bytes. */
    void (*multiply_spectra)(char *sums, const char *source, const char *filter, int64_t imaginary,
                             int overwrite);

    void (*find_maxima)(const Maxima *); /* the first of tied ones, or the last NaN */

    void (*sum_channels)(const Channels *);
    void (*map_channels)(const Channels *);

    /* Both have adjacent columns of reals. A divisor may also repeat along its row. */
    void (*blend_rows)(const Move *, const Window *, const char *weights, double divisor);
    void (*divide_rows)(const Move *);

    /* Fills in the lists and the reach. A coordinate becomes the share of its higher cell. */
    void (*locate_points)(GridPoints *);

    /* A bit for each point that is within its bound. Only the tables of doubles have it. */
    uint64_t (*measure_points)(const Distances *);

    void (*add)(char *sums, const char *more, int64_t count); /* over so many reals */
    void (*finish)(const Finish *);
    /* The largest magnitude on the `to` side, whose columns are adjacent. A NaN beats all. */
    double (*find_largest)(const Move *);
    void (*replace_nans)(const Move *); /* copies only onto NaNs; both have adjacent columns */

    /* From pyx/scatter/rows.pyx. The gathers take rows of at most ROW_BYTES. */
    void (*add_runs)(const Runs *);
    void (*add_fetched)(const Fetched *);
    void (*scatter_add)(const Entries *); /* table[row] += weight * value */
    void (*gather_sum)(const Entries *);  /* value = sum of weight * table[row] */
    void (*gather_dot)(const Entries *);  /* weight = value . table[row] */
    /* For a grid: an axis's list of weights += value . the table's derivative along that axis */
    void (*gather_slopes)(const Entries *);
} Kernels;

typedef struct {
    char *name;
    const Kernels *singles, *doubles;
    int dots_pairs;
} InstructionSet;

extern const InstructionSet instruction_sets[]; /* the best last */

/* Each copy of a function that is compiled for every table has a name of its own. */
#define JOIN_NAMES(table, name) table##_##name
#define NAME_IN(table, name) JOIN_NAMES(table, name)
#define IN_TABLE(name) NAME_IN(TABLE, name)

#endif
