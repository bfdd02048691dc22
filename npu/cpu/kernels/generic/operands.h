/* How every matmul finds its tiles, fetches ahead and writes its results. */

enum { PREFETCH_BYTES = 1280 };

/* `ahead` may lead past the array, which a prefetch allows and pointer arithmetic does not. */
INLINE void prefetch(const void *at, size_t ahead, size_t bytes) {
    UNROLLED for (size_t line = 0; line < bytes; line += 64) __builtin_prefetch((const void *)((uintptr_t)at + ahead + line));
}

/* One line, into the second-level cache. */
INLINE void prefetch_far(const void *at, size_t ahead) { __builtin_prefetch((const void *)((uintptr_t)at + ahead), 0, 2); }

INLINE Floats load_floats(Format format, const uint8_t *at) {
    return format == F16 ? load_halves(at) : format == BF16 ? load_bfloats(at) : load((const float *)at);
}

/* Past the last tile, the last is taken again. */
INLINE const uint8_t *tile_at(const Matmul *matmul, int tile) {
    return matmul->matrix->tiles + least(tile, matmul->stop_tile - 1) * tile_bytes(matmul->matrix);
}

INLINE void write_rows(const Matmul *matmul, int token, int row, Floats sum) {
    const Matrix *matrix = matmul->matrix;
    float *out = matmul->out + (size_t)token * matrix->rows, lanes[LANES];
    if (row + LANES <= matrix->rows) {
        store(out + row, matrix->bias ? add(sum, load(matrix->bias + row)) : sum);
        return;
    }
    store(lanes, sum);
    for (int i = row; i < matrix->rows; i++) out[i] = lanes[i - row] + (matrix->bias ? matrix->bias[i] : 0);
}

/* Writes the sums of `tiles` neighbouring tiles, as far as these tiles and the team's tokens exist. */
OUTLINED void write_team(const Matmul *matmul, int top, int tiles, int leader, const Floats *sums, int stride) {
    const Matrix *matrix = matmul->matrix;
    int rows = matrix->rows, tokens = least(TEAM, matmul->tokens - leader);
    tiles = least(tiles, matmul->stop_tile - top);
    bool is_plain = !matrix->bias && (top + tiles) * LANES <= rows;
    float *out = matmul->out + (size_t)leader * rows + top * LANES;
    for (int t = 0; t < tokens; t++, out += rows, sums += stride) {
        UNROLLED for (int r = 0; r < MAX_HEIGHT; r++)
            if (is_plain && r < tiles) store(out + r * LANES, sums[r]);
        for (int r = 0; !is_plain && r < tiles; r++) write_rows(matmul, leader + t, (top + r) * LANES, sums[r]);
    }
}
