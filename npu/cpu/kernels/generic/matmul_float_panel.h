/* Float matmuls for many tokens: each panel of weights is widened once, and all the tokens of a group pass it.
 * The results are those of matmul_float.h, to the bit. */

/* A panel stays in the first-level cache. */
enum { LEAST_PANEL_TOKENS = 12, PANEL_COLUMNS = 6144 / SLAB_WIDTH, SLAB_TILES = SLAB_WIDTH / FLOAT_TILE_ROWS };

INLINE void widen_panel(Format format, const Matmul *matmul, int top, int first, int count, float *panel) {
    size_t bytes = span_bytes(format);
    for (int tile = 0; tile < SLAB_TILES; tile++) {
        const uint8_t *at = tile_at(matmul, top + tile) + first * bytes;
        float *out = panel + tile * FLOAT_TILE_ROWS;
        for (int column = 0; column < count; column++, at += bytes, out += SLAB_WIDTH) {
            prefetch_far(at, PANEL_COLUMNS * bytes);
            store(out, load_floats(format, at));
            store(out + LANES, load_floats(format, at + bytes / 2));
        }
    }
}

OUTLINED void float_panels(const Matmul *matmul) {
    const Matrix *matrix = matmul->matrix;
    _Alignas(64) float panel[PANEL_COLUMNS * SLAB_WIDTH], sums[MAX_GROUP * SLAB_WIDTH];
    for (int top = matmul->first_tile; top < matmul->stop_tile; top += SLAB_TILES) {
        for (int first = 0; first < matrix->columns; first += PANEL_COLUMNS) {
            int count = least(PANEL_COLUMNS, matrix->columns - first);
            if (matrix->format == F16)
                widen_panel(F16, matmul, top, first, count, panel);
            else if (matrix->format == BF16)
                widen_panel(BF16, matmul, top, first, count, panel);
            else
                widen_panel(F32, matmul, top, first, count, panel);
            Scalars x = {matmul->floats + first, (size_t)matrix->columns, 1};
            multiply_slab(matmul->tokens, x, panel, count, sums, first > 0);
        }
        int rows = least(SLAB_TILES, matmul->stop_tile - top) * FLOAT_TILE_ROWS;
        for (int token = 0; token < matmul->tokens; token++)
            for (int row = 0; row < rows; row += LANES)
                write_rows(matmul, token, top * FLOAT_TILE_ROWS + row, load(sums + token * SLAB_WIDTH + row));
    }
}
