/* Quantised weights as floats: for exact arithmetic, and for those who ask for a matrix's rows. */

/* One vector of 8 rows for each column of a tile's block. A dot product with a lone 1 picks the codes out. */
TARGET void block_as_floats(Format format, const uint8_t *tile, int block, Floats weights[BLOCK]) {
    static const int8_t PICKERS[19] = {0, 0, 0, 1};
    const uint8_t *band[] = {tile, tile};
    for (int v = 0; v < VECTORS; v++) {
        Scales scales = unpack_scales(format, band, block, v * parts_of(format) / VECTORS);
        Bytes codes = unpack_codes(format, band, block, v);
        UNROLLED for (int i = 0; i < 4; i++) {
            Floats picked = tile_of(dot_end(dot_step(dot_start(NULL), codes, PICKERS + 3 - i, 0, 1, 8)), 0);
            Floats centred = add(picked, splat(-ROUNDER - (float)centre_of(format)));
            weights[4 * v + i] = fma8(centred, tile_of(scales.scale, 0), tile_of(scales.offset, 0));
        }
    }
}

/* The activations need no rounding. */
TARGET void exact_matmul(const Matmul *matmul) {
    const Matrix *matrix = matmul->matrix;
    for (int tile = matmul->first_tile; tile < matmul->stop_tile; tile++) {
        Floats sums[MAX_GROUP], weights[BLOCK];
        for (int token = 0; token < matmul->tokens; token++) sums[token] = splat(0);
        for (int block = 0; block < matrix->columns / BLOCK; block++) {
            block_as_floats(matrix->format, matrix->tiles + tile * tile_bytes(matrix), block, weights);
            for (int token = 0; token < matmul->tokens; token++) {
                const float *x = matmul->floats + (size_t)token * matrix->columns + block * BLOCK;
                Floats sum = splat(0);
                for (int column = 0; column < BLOCK; column++) sum = fma8(weights[column], splat(x[column]), sum);
                sums[token] = add(sums[token], sum);
            }
        }
        for (int token = 0; token < matmul->tokens; token++) write_rows(matmul, token, tile * LANES, sums[token]);
    }
}

TARGET void dequantise(const Matrix *matrix, int first, int stop, float *rows) {
    Format format = matrix->format;
    int step = is_float(format) ? 1 : BLOCK;
    for (int top = first - first % LANES; top < stop; top += LANES) {
        const uint8_t *tile = matrix->tiles + top / tile_rows(format) * tile_bytes(matrix);
        for (int column = 0; column < matrix->columns; column += step) {
            Floats weights[BLOCK];
            if (is_float(format))
                weights[0] = load_floats(format, tile + (2 * column + top / LANES % 2) * span_bytes(format) / 2);
            else
                block_as_floats(format, tile, column / BLOCK, weights);
            for (int i = 0; i < step; i++) {
                float lanes[LANES];
                store(lanes, weights[i]);
                for (int row = top < first ? first : top; row < least(stop, top + LANES); row++)
                    rows[(size_t)(row - first) * matrix->columns + column + i] = lanes[row - top];
            }
        }
    }
}
