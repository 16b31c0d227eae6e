/* One table of kernels. The build defines TABLE (its name), REAL_BYTES, VECTOR_BYTES and
 * VECTOR_REGISTERS. */
#include "kernels.h"

#include "blend.h"
#include "butterfly.h"
#include "channels.h"
#include "corners.h"
#include "distances.h"
#include "dots.h"
#include "doubts.h"
#include "fold.h"
#include "inner.h"
#include "interleaved.h"
#include "long_rows.h"
#include "maximum.h"
#include "move.h"
#include "multiply.h"
#include "sparse.h"
#include "stencil.h"
#include "sums.h"
#include "whole_planes.h"
#include "winograd.h"

void IN_TABLE(scatter_add)(const Entries *), IN_TABLE(gather_sum)(const Entries *),
    IN_TABLE(gather_dot)(const Entries *), IN_TABLE(gather_slopes)(const Entries *),
    IN_TABLE(add_runs)(const Runs *), IN_TABLE(add_fetched)(const Fetched *);

const Kernels TABLE = {
    .dtype = REAL_DTYPE,
    .itemsize = REAL_BYTES,
    .lanes = LANES,
    .tile_vectors = TILE_VECTORS,
    .inner_rows = INNER_ROWS,
    .inner_vectors = INNER_VECTORS,
    .stencil_side = SIDE,
    .move = move,
    .fold = fold,
    .multiply = multiply,
#if REAL_BYTES == 4
    .multiply_pairs = multiply_pairs,
    .dot_pairs = dot_pairs,
#endif
    .multiply_lanewise = multiply_lanewise,
    .multiply_interleaved = multiply_interleaved,
    .multiply_sparse = multiply_sparse,
    .balance = balance,
    .inner_tile = inner_tile,
    .multiply_long_rows = multiply_long_rows,
    .add_dots = add_dots,
    .run_stencil = run_stencil,
    .sum_whole_planes = VECTOR_BYTES > 16 ? sum_whole_planes : NULL,
    .transform_source = transform_source,
    .transform_filter = transform_filter,
    .transform_sums = transform_sums,
    .multiply_powers = multiply_powers,
    .find_doubts = find_doubts,
    .sum_products = sum_products,
    .run_butterflies = run_butterflies,
    .multiply_spectra = multiply_spectra,
    .find_maxima = find_maxima,
    .sum_channels = sum_channels,
    .map_channels = map_channels,
    .blend_rows = blend_rows,
    .divide_rows = divide_rows,
    .locate_points = locate_points,
    .measure_points = REAL_BYTES == 8 ? measure_points : NULL,
    .add = add,
    .finish = finish,
    .find_largest = find_largest,
    .replace_nans = replace_nans,
    .add_runs = IN_TABLE(add_runs),
    .add_fetched = IN_TABLE(add_fetched),
    .scatter_add = IN_TABLE(scatter_add),
    .gather_sum = IN_TABLE(gather_sum),
    .gather_dot = IN_TABLE(gather_dot),
    .gather_slopes = IN_TABLE(gather_slopes),
};
