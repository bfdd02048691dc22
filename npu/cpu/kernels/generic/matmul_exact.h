/* Quantised weights as floats: for exact arithmetic, and for those who ask for a matrix's rows. */

/* One vector of 8 rows for each column of a tile's block. A dot product with a lone 1 picks the codes out. */
TARGET void block_as_floats(Format format, const uint8_t *tile, int block, Floats *weights, int stride) {
    static const int8_t PICKERS[19] = {0, 0, 0, 1};
    const uint8_t *band[] = {tile, tile};
    Scales scales = unpack_scales(format, band, block, 0);
    for (int v = 0; v < VECTORS; v++) {
        if (v == VECTORS / parts_of(format)) scales = unpack_scales(format, band, block, 1);
        Bytes codes = unpack_codes(format, band, block, v);
        UNROLLED for (int i = 0; i < 4; i++) {
            Floats picked = tile_of(dot_end(dot_step(dot_start(NULL), codes, PICKERS + 3 - i, 0, 1, 8)), 0);
            Floats centred = add(picked, splat(-ROUNDER - (float)centre_of(format)));
            weights[(4 * v + i) * stride] = fma8(centred, tile_of(scales.scale, 0), tile_of(scales.offset, 0));
        }
    }
}

/* Two bands at a time, so that each activation that is loaded serves twice. */
enum { EXACT_TILES = 2 * BAND };

INLINE void exact_block(const float *weights, const float *x, size_t stride, int tokens, Wide (*sums)[2]) {
    Wide partial[TEAM][2];
    UNROLLED for (int t = 0; t < tokens; t++) partial[t][0] = partial[t][1] = wide_splat(0);
#pragma GCC unroll 2
    for (int column = 0; column < BLOCK; column++, weights += EXACT_TILES * LANES) {
        UNROLLED for (int i = 0; i < 2 * tokens; i++) {
            Wide rows = wide_load(weights + i % 2 * BAND * LANES);
            partial[i / 2][i % 2] = wide_fma(rows, wide_splat(x[i / 2 * stride + column]), partial[i / 2][i % 2]);
        }
    }
    UNROLLED for (int i = 0; i < 2 * tokens; i++) sums[i / 2][i % 2] = wide_add(sums[i / 2][i % 2], partial[i / 2][i % 2]);
}

/* The activations need no rounding. */
TARGET void exact_matmul(const Matmul *matmul) {
    const Matrix *matrix = matmul->matrix;
    size_t columns = (size_t)matrix->columns;
    for (int top = matmul->first_tile; top < matmul->stop_tile; top += EXACT_TILES) {
        Wide sums[MAX_GROUP][2];
        _Alignas(64) Floats weights[BLOCK][EXACT_TILES];
        for (int token = 0; token < matmul->tokens; token++) sums[token][0] = sums[token][1] = wide_splat(0);
        for (int block = 0; block < matrix->columns / BLOCK; block++) {
            for (int i = 0; i < EXACT_TILES; i++)
                block_as_floats(matrix->format, tile_at(matmul, top + i), block, (Floats *)weights + i, EXACT_TILES);
            const float *x = matmul->floats + block * BLOCK;
            int token = 0;
            for (; token + TEAM <= matmul->tokens; token += TEAM)
                exact_block((const float *)weights, x + token * columns, columns, TEAM, sums + token);
            for (; token < matmul->tokens; token++)
                exact_block((const float *)weights, x + token * columns, columns, 1, sums + token);
        }
        for (int token = 0; token < matmul->tokens; token++) {
            UNROLLED for (int i = 0; i < EXACT_TILES; i++)
                if (top + i < matmul->stop_tile)
                    write_rows(matmul, token, (top + i) * LANES, tile_of(sums[token][i / BAND], i % BAND));
        }
    }
}

/* `count` columns of the 8 rows from `top` on: a block, or any number of a float matrix's. */
TARGET void columns_as_floats(const Matrix *matrix, int top, int column, int count, Floats *weights) {
    Format format = matrix->format;
    const uint8_t *tile = matrix->tiles + top / tile_rows(format) * tile_bytes(matrix);
    if (!is_float(format)) block_as_floats(format, tile, column / BLOCK, weights, 1);
    for (int i = 0; is_float(format) && i < count; i++)
        weights[i] = load_floats(format, tile + (2 * (column + i) + top / LANES % 2) * span_bytes(format) / 2);
}

TARGET void dequantise(const Matrix *matrix, int first, int stop, float *rows) {
    for (int top = first - first % LANES; top < stop; top += LANES) {
        for (int column = 0; column < matrix->columns; column += BLOCK) {
            Floats weights[BLOCK];
            int count = least(BLOCK, matrix->columns - column);
            columns_as_floats(matrix, top, column, count, weights);
            for (int i = 0; i < count; i++) {
                float lanes[LANES];
                store(lanes, weights[i]);
                for (int row = top < first ? first : top; row < least(stop, top + LANES); row++)
                    rows[(size_t)(row - first) * matrix->columns + column + i] = lanes[row - top];
            }
        }
    }
}
