/* The register tile of float matmuls for many rows: a few rows of scalars times a slab of the widest vectors.
 *
 * Each sum is one chain of fused multiply-adds, in the order of the depth, so no result depends on the tiling.
 */

enum { WIDE = BAND * LANES, SLAB_VECTORS = 2 * BAND, SLAB_WIDTH = SLAB_VECTORS * WIDE, TILE_HEIGHT = 6 };

/* Element (r, d) is at[r * row + d * step]. */
typedef struct {
    const float *at;
    size_t row, step;
} Scalars;

#if BAND == 1
INLINE void wide_store(float *at, Wide x) { store(at, x); }
#else
typedef Wide UnalignedWide __attribute__((aligned(4), may_alias));
INLINE void wide_store(float *at, Wide x) { *(UnalignedWide *)at = x; }
#endif

INLINE void float_tile(int height, Scalars a, const float *slab, int depth, float *out, bool adds) {
    Wide sums[TILE_HEIGHT][SLAB_VECTORS];
    UNROLLED for (int r = 0; r < height; r++)
        UNROLLED for (int v = 0; v < SLAB_VECTORS; v++) sums[r][v] = adds ? wide_load(out + r * SLAB_WIDTH + v * WIDE) : wide_splat(0);
    for (const float *end = slab + depth * SLAB_WIDTH; slab < end; slab += SLAB_WIDTH, a.at += a.step) {
        Wide vectors[SLAB_VECTORS];
        UNROLLED for (int v = 0; v < SLAB_VECTORS; v++) vectors[v] = wide_load(slab + v * WIDE);
        UNROLLED for (int r = 0; r < height; r++) {
            Wide scalar = wide_splat(a.at[r * a.row]);
            UNROLLED for (int v = 0; v < SLAB_VECTORS; v++) sums[r][v] = wide_fma(vectors[v], scalar, sums[r][v]);
        }
    }
    UNROLLED for (int r = 0; r < height; r++)
        UNROLLED for (int v = 0; v < SLAB_VECTORS; v++) wide_store(out + r * SLAB_WIDTH + v * WIDE, sums[r][v]);
}

/* out[rows][SLAB_WIDTH] = a[rows][depth] * slab[depth][SLAB_WIDTH], plus what `out` holds if it `adds`. */
OUTLINED void multiply_slab(int rows, Scalars a, const float *slab, int depth, float *out, bool adds) {
    for (int height; rows > 0; rows -= height, a.at += height * a.row, out += height * SLAB_WIDTH) {
        if (rows >= TILE_HEIGHT)
            float_tile(height = TILE_HEIGHT, a, slab, depth, out, adds);
        else if (rows >= 2)
            float_tile(height = 2, a, slab, depth, out, adds);
        else
            float_tile(height = 1, a, slab, depth, out, adds);
    }
}
