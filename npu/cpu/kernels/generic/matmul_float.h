/* Matmuls with float weights. */

/* A tile's column takes this many vectors, and a pass has as many sums as eight vectors hold. */
enum { COLUMN_VECTORS = FLOAT_TILE_ROWS / (BAND * LANES), FLOAT_SUMS = 8 / COLUMN_VECTORS };

INLINE Wide wide_floats(Format format, const uint8_t *at) {
    return format == F16 ? wide_halves(at) : format == BF16 ? wide_bfloats(at) : wide_load((const float *)at);
}

/* `streams` tiles, `run` apart, times `tokens` tokens from `first` on. */
INLINE void float_pass(Format format, const Matmul *matmul, int index, int streams, int run, int first, int tokens) {
    int columns = matmul->matrix->columns, bytes = (int)span_bytes(format);
    const float *x = matmul->floats + (size_t)first * columns;
    const uint8_t *tiles[STREAMS];
    Wide sums[FLOAT_SUMS][COLUMN_VECTORS];
    UNROLLED for (int s = 0; s < streams; s++) tiles[s] = tile_at(matmul, index + s * run);
    UNROLLED for (int i = 0; i < streams * tokens * COLUMN_VECTORS; i++) sums[i / COLUMN_VECTORS][i % COLUMN_VECTORS] = wide_splat(0);
    for (size_t column = 0; column < (size_t)columns; column++) {
        UNROLLED for (int s = 0; s < streams; s++) {
            prefetch(tiles[s] + column * bytes, PREFETCH_BYTES * STREAMS / streams, bytes);
            UNROLLED for (int v = 0; v < COLUMN_VECTORS; v++) {
                Wide weights = wide_floats(format, tiles[s] + column * bytes + v * bytes / COLUMN_VECTORS);
                UNROLLED for (int t = 0; t < tokens; t++)
                    sums[s * tokens + t][v] = wide_fma(weights, wide_splat(x[t * (size_t)columns + column]), sums[s * tokens + t][v]);
            }
        }
    }
    Floats totals[FLOAT_SUMS][2];
    UNROLLED for (int i = 0; i < 2 * streams * tokens; i++) totals[i / 2][i % 2] = tile_of(sums[i / 2][i % 2 / BAND], i % BAND);
    for (int i = 0; i < 2 * streams * tokens; i++) {
        int tile = index + i / 2 / tokens * run;
        if (tile < matmul->stop_tile)
            write_rows(matmul, first + i / 2 % tokens, tile * FLOAT_TILE_ROWS + i % 2 * LANES, totals[i / 2][i % 2]);
    }
}

/* A last team that is not full overlaps the one before. */
INLINE void float_teams(Format format, const Matmul *matmul, int team) {
    int streams = least(STREAMS, FLOAT_SUMS / team), run = divide_up(matmul->stop_tile - matmul->first_tile, streams);
    for (int index = matmul->first_tile; index < matmul->first_tile + run; index++)
        for (int token = 0; token < matmul->tokens; token += team)
            float_pass(format, matmul, index, streams, run, least(token, matmul->tokens - team), team);
}

INLINE void float_matmul(Format format, const Matmul *matmul) {
    if (matmul->tokens == 1)
        float_teams(format, matmul, 1);
    else if (matmul->tokens == 2)
        float_teams(format, matmul, 2);
    else if (matmul->tokens == 3)
        float_teams(format, matmul, 3);
    else
        float_teams(format, matmul, TEAM);
}
