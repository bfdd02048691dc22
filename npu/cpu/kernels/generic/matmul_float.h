/* Matmuls with float weights. */

/* Either several streams or several tokens, so that the sums fit the registers. */
INLINE void float_pass(Format format, const Matmul *matmul, int index, int streams, int run, int first, int tokens) {
    int columns = matmul->matrix->columns, bytes = (int)span_bytes(format);
    size_t gap = run * tile_bytes(matmul->matrix);
    const uint8_t *at = matmul->matrix->tiles + index * tile_bytes(matmul->matrix);
    const float *x = matmul->floats + (size_t)first * columns;
    Floats low[STREAMS], high[STREAMS];
    UNROLLED for (int i = 0; i < streams * tokens; i++) low[i] = high[i] = splat(0);
    for (int column = 0; column < columns; column++, at += bytes) {
        UNROLLED for (int i = 0; i < streams * tokens; i++) {
            const uint8_t *weights = at + i / tokens * gap;
            if (i % tokens == 0) prefetch(weights, PREFETCH_BYTES, bytes);
            Floats value = splat(x[(size_t)(i % tokens) * columns + column]);
            low[i] = fma8(load_floats(format, weights), value, low[i]);
            high[i] = fma8(load_floats(format, weights + bytes / 2), value, high[i]);
        }
    }
    UNROLLED for (int i = 0; i < streams * tokens; i++) {
        int row = (index + i / tokens * run) * FLOAT_TILE_ROWS;
        write_rows(matmul, first + i % tokens, row, low[i]);
        write_rows(matmul, first + i % tokens, row + LANES, high[i]);
    }
}

INLINE void float_matmul(Format format, const Matmul *matmul) {
    int first = matmul->first_tile, run = matmul->tokens == 1 ? (matmul->stop_tile - first) / STREAMS : 0;
    for (int index = first; index < first + run; index++) float_pass(format, matmul, index, STREAMS, run, 0, 1);
    for (int index = first + run * STREAMS; index < matmul->stop_tile; index++) {
        int token = 0;
        for (; token + STREAMS <= matmul->tokens; token += STREAMS) float_pass(format, matmul, index, 1, 0, token, STREAMS);
        for (; token < matmul->tokens; token++) float_pass(format, matmul, index, 1, 0, token, 1);
    }
}
