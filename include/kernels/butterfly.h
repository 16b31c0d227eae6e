/* The two leaves of the FFT. Real and imaginary parts lie apart, so neither needs a shuffle. */
#ifndef GRADOPS_BUTTERFLY_H
#define GRADOPS_BUTTERFLY_H

#include "kernels.h"
#include "vector.h"

typedef struct {
    vec re, im;
} Complex;

INLINE Complex load_complex(const char *at, int64_t imaginary) {
    return (Complex){load(at), load(at + imaginary)};
}

INLINE void store_complex(char *at, int64_t imaginary, Complex value) {
    store(at, value.re);
    store(at + imaginary, value.im);
}

INLINE Complex times(Complex a, Complex b) {
    return (Complex){a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
}

INLINE Complex times_conjugate(Complex a, Complex b) {
    return (Complex){a.re * b.re + a.im * b.im, a.im * b.re - a.re * b.im};
}

/* (low, high) becomes low +- root * high. The inverse gives twice what went in. */
INLINE void butterfly(Complex *low, Complex *high, Complex root, int inverse) {
    Complex a = *low, b = inverse ? *high : times(*high, root);
    Complex difference = {a.re - b.re, a.im - b.im};
    *low = (Complex){a.re + b.re, a.im + b.im};
    *high = inverse ? times_conjugate(difference, root) : difference;
}

INLINE void split_blocks(Butterflies b, int parts, int inverse) {
    int64_t part_bytes = b.block_bytes / parts;
    for (int64_t block = 0; block < b.blocks; block++) {
        Complex even = load_complex(b.roots + 2 * block * VECTOR_BYTES, VECTOR_BYTES);
        Complex odd = {-even.im, even.re}, outer = times(even, even);
        char *at = b.data + block * b.block_bytes, *end = at + part_bytes;
        for (; at < end; at += VECTOR_BYTES) {
            Complex v[4];
            FOR_UNROLLED (part, parts)
                v[part] = load_complex(at + part * part_bytes, b.imaginary);
            FOR_UNROLLED (turn, 2)
                FOR_UNROLLED (pair, parts / 2) {
                    if (turn == inverse)
                        butterfly(&v[pair], &v[pair + parts / 2], outer, inverse);
                    else if (parts == 4)
                        butterfly(&v[2 * pair], &v[2 * pair + 1], pair ? odd : even, inverse);
                }
            FOR_UNROLLED (part, parts)
                store_complex(at + part * part_bytes, b.imaginary, v[part]);
        }
    }
}

static void run_butterflies(const Butterflies *b) {
    FOR_UNROLLED (levels, 2)
        FOR_UNROLLED (inverse, 2)
            if (b->levels == levels + 1 && b->inverse == inverse)
                split_blocks(*b, 2 << levels, inverse);
}

static void multiply_spectra(char *sums, const char *source, const char *filter, int64_t imaginary,
                             int overwrite) {
    real scale = (real)REAL_BYTES / (real)imaginary;
    for (int64_t at = 0; at < imaginary; at += VECTOR_BYTES) {
        Complex product = times_conjugate(load_complex(source + at, imaginary),
                                          load_complex(filter + at, imaginary));
        Complex sum = overwrite ? (Complex){{0}, {0}} : load_complex(sums + at, imaginary);
        store_complex(sums + at, imaginary,
                      (Complex){sum.re + scale * product.re, sum.im + scale * product.im});
    }
}

#endif
