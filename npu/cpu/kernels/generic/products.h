/* Tokens times tiles. The format is a constant wherever these are inlined, so each gets loops of its own. */

enum { PREFETCH_BYTES = 512 };

/* It may point past the matrix, which a prefetch allows and pointer arithmetic does not. */
INLINE void prefetch(const uint8_t *at, int bytes) {
    UNROLLED for (int line = 0; line < bytes; line += 64)
        __builtin_prefetch((const void *)((uintptr_t)at + PREFETCH_BYTES + (uintptr_t)line));
}

INLINE Floats add_block(Format format, const Weights *w, const Block *x, Floats sum) {
    int bits = LAYOUTS[format].bits;
    Floats y;
    if (format == Q6_K) {
        y = fma8(w->offsets[0], splat(x->half_sums[0]), mul(w->offsets[1], splat(x->half_sums[1])));
        y = fma8(dot(w->codes, x->codes, 4, bits), w->scales[0], y);
        y = fma8(dot(w->codes + 4, x->codes + 16, 4, bits), w->scales[1], y);
    } else if (format == Q8_0) {
        y = mul(dot(w->codes, x->codes, 8, bits), w->scales[0]);
    } else {
        y = fma8(dot(w->codes, x->codes, 8, bits), w->scales[0], mul(w->offsets[0], splat(x->sum)));
    }
    return fma8(y, splat(x->scale), sum);
}

/* A block is unpacked once, and stays in registers while the tokens pass. Takes `streams` tiles, `gap` bytes apart. */
INLINE void integer_tiles(Format format, const uint8_t *span, int streams, size_t gap, int columns, const Block *x,
                          int tokens, Floats *sums) {
    int blocks = LAYOUTS[format].span / BLOCK, block_bytes = (int)span_bytes(format) / blocks;
    for (int column = 0; column < columns; column += blocks * BLOCK, span += span_bytes(format)) {
#pragma GCC unroll 1
        for (int block = 0; block < blocks; block++, x += tokens) {
#pragma GCC unroll 1
            for (int stream = 0; stream < streams; stream++) {
                prefetch(span + stream * gap + block * block_bytes, block_bytes);
                Weights w = unpack(format, span + stream * gap, block);
                Floats *sum = sums + stream * tokens;
                for (int token = 0; token < tokens; token++) sum[token] = add_block(format, &w, x + token, sum[token]);
            }
        }
    }
}

/* One vector of 8 rows for each column of a tile's block. A product with a lone 1 picks the codes out. */
TARGET void block_as_floats(Format format, const uint8_t *tile, int index, Floats weights[BLOCK]) {
    static const int8_t PICKERS[19] = {0, 0, 0, 1};
    int blocks = LAYOUTS[format].span / BLOCK;
    Weights w = unpack(format, tile + index / blocks * span_bytes(format), index % blocks);
    UNROLLED for (int column = 0; column < BLOCK; column++) {
        Floats codes = dot(w.codes + column / 4, PICKERS + 3 - column % 4, 1, 8);
        weights[column] = fma8(codes, w.scales[column / 16], w.offsets[column / 16]);
    }
}

/* The weights become floats, so that the activations need no rounding. */
TARGET void exact_tile(Format format, const uint8_t *tile, int columns, const float *x, int tokens, Floats *sums) {
    for (int index = 0; index < columns / BLOCK; index++, x += BLOCK) {
        Floats weights[BLOCK];
        block_as_floats(format, tile, index, weights);
        for (int token = 0; token < tokens; token++) {
            const float *row = x + (size_t)token * columns;
            Floats sum = splat(0);
            for (int column = 0; column < BLOCK; column++) sum = fma8(weights[column], splat(row[column]), sum);
            sums[token] = add(sums[token], sum);
        }
    }
}

INLINE void write_rows(const Product *product, int token, int row, Floats sum) {
    const Matrix *matrix = product->matrix;
    float *out = product->out + (size_t)token * matrix->rows, lanes[LANES];
    if (row + LANES <= matrix->rows) {
        store(out + row, matrix->bias ? add(sum, load(matrix->bias + row)) : sum);
        return;
    }
    store(lanes, sum);
    for (int i = row; i < matrix->rows; i++) out[i] = lanes[i - row] + (matrix->bias ? matrix->bias[i] : 0);
}

/* Tile `index` and, for each further stream, the one `run` tiles later. */
INLINE void quantised_pass(Format format, const Product *product, int index, int streams, int run, int tokens) {
    size_t bytes = tile_bytes(product->matrix);
    const uint8_t *tile = product->matrix->tiles + index * bytes;
    Floats sums[GROUP];
    for (int i = 0; i < streams * tokens; i++) sums[i] = splat(0);
    if (product->blocks)
        integer_tiles(format, tile, streams, run * bytes, product->matrix->columns, product->blocks, tokens, sums);
    else
        exact_tile(format, tile, product->matrix->columns, product->floats, tokens, sums);
    for (int stream = 0; stream < streams; stream++)
        for (int token = 0; token < tokens; token++)
            write_rows(product, token, (index + stream * run) * LANES, sums[stream * tokens + token]);
}

INLINE void quantised_product(Format format, const Product *product) {
    int first = product->first_tile, tokens = product->tokens;
    int run = product->blocks && tokens <= GROUP / STREAMS ? (product->stop_tile - first) / STREAMS : 0;
    for (int index = first; index < first + run; index++) {
        if (tokens == 1)
            quantised_pass(format, product, index, STREAMS, run, 1);
        else
            quantised_pass(format, product, index, STREAMS, run, tokens);
    }
    for (int index = first + run * STREAMS; index < product->stop_tile; index++)
        quantised_pass(format, product, index, 1, 0, tokens);
}

INLINE Floats load_weights(Format format, const uint8_t *at) {
    return format == F16 ? load_halves(at) : format == BF16 ? load_bfloats(at) : load((const float *)at);
}

/* Either several streams or several tokens, so that the sums fit the registers. */
INLINE void float_pass(Format format, const Product *product, int index, int streams, int run, int first, int tokens) {
    int columns = product->matrix->columns, bytes = (int)span_bytes(format);
    size_t gap = run * tile_bytes(product->matrix);
    const uint8_t *at = product->matrix->tiles + index * tile_bytes(product->matrix);
    const float *x = product->floats + (size_t)first * columns;
    Floats low[STREAMS], high[STREAMS];
    UNROLLED for (int i = 0; i < streams * tokens; i++) low[i] = high[i] = splat(0);
    for (int column = 0; column < columns; column++, at += bytes) {
        UNROLLED for (int i = 0; i < streams * tokens; i++) {
            const uint8_t *weights = at + i / tokens * gap;
            if (i % tokens == 0) prefetch(weights, bytes);
            Floats value = splat(x[(size_t)(i % tokens) * columns + column]);
            low[i] = fma8(load_weights(format, weights), value, low[i]);
            high[i] = fma8(load_weights(format, weights + bytes / 2), value, high[i]);
        }
    }
    UNROLLED for (int i = 0; i < streams * tokens; i++) {
        int row = (index + i / tokens * run) * FLOAT_TILE_ROWS;
        write_rows(product, first + i % tokens, row, low[i]);
        write_rows(product, first + i % tokens, row + LANES, high[i]);
    }
}

INLINE void float_product(Format format, const Product *product) {
    int first = product->first_tile, run = product->tokens == 1 ? (product->stop_tile - first) / STREAMS : 0;
    for (int index = first; index < first + run; index++) float_pass(format, product, index, STREAMS, run, 0, 1);
    for (int index = first + run * STREAMS; index < product->stop_tile; index++) {
        int token = 0;
        for (; token + STREAMS <= product->tokens; token += STREAMS) float_pass(format, product, index, 1, 0, token, STREAMS);
        for (; token < product->tokens; token++) float_pass(format, product, index, 1, 0, token, 1);
    }
}

TARGET void multiply(const Product *product) {
    switch ((Format)product->matrix->format) {
    case Q4_0: quantised_product(Q4_0, product); break;
    case Q5_0: quantised_product(Q5_0, product); break;
    case Q5_1: quantised_product(Q5_1, product); break;
    case Q8_0: quantised_product(Q8_0, product); break;
    case Q4_K: quantised_product(Q4_K, product); break;
    case Q5_K: quantised_product(Q5_K, product); break;
    case Q6_K: quantised_product(Q6_K, product); break;
    case F16: float_product(F16, product); break;
    case BF16: float_product(BF16, product); break;
    case F32: float_product(F32, product); break;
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
                weights[0] = load_weights(format, tile + (2 * column + top / LANES % 2) * span_bytes(format) / 2);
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
