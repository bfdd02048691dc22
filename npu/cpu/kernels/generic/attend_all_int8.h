/* Attention without a mask, in the arithmetic of quantised matmuls: all four operands are rounded to 8 bits in blocks
 * of 32. Queries, and later their shares, take the place of a panel of weights, with one query in each lane.
 *
 * A block of shares is rounded against its own peak, so a key that matters little keeps its precision.
 */

enum { QUERY_LANES = PANEL_HEIGHT * WIDE };
_Static_assert(sizeof(Unpacked) <= QUERY_BLOCK * BLOCK * 2, "a block of a panel must fit its scratch");

/* A bias is exact only for a scale with few significant bits; see unpack.h. */
INLINE void set_scales(Unpacked *block, const float *scales) {
    float shortened[QUERY_LANES], biases[QUERY_LANES];
    for (int q = 0; q < QUERY_LANES; q++) {
        shortened[q] = float_of_bits((bits_of_float(scales[q]) + 16) & ~31u);
        biases[q] = -ROUNDER * shortened[q];
    }
    memcpy(block->scales[0], shortened, sizeof shortened);
    memcpy(block->biases[0], biases, sizeof biases);
}

INLINE void round_queries(const QueryBlock *block, int leader, int count, Unpacked *panel) {
    for (int first = 0; first < block->head_size; first += BLOCK, panel++) {
        uint32_t words[VECTORS][QUERY_LANES];
        float scales[QUERY_LANES], x[BLOCK] = {0};
        for (int q = 0; q < QUERY_LANES; q++) {
            uint32_t codes[VECTORS];
            const float *query = block->queries + (leader + least(q, count - 1)) * block->stride + first;
            memcpy(x, query, (size_t)least(BLOCK, block->head_size - first) * sizeof(float));
            scales[q] = round_block(x, (int8_t *)codes) * block->scale;
            for (int v = 0; v < VECTORS; v++) words[v][q] = codes[v] ^ BYTE_CENTRE * 0x01010101u;
        }
        memcpy(panel->codes, words, sizeof words);
        set_scales(panel, scales);
    }
}

/* out[TEAM][QUERY_LANES]: a team of rounded vectors times the panel. */
INLINE void pass_lanes(const Unpacked *panel, int blocks, const Block *x, float *out) {
    Wide sums[TEAM][MAX_HEIGHT];
    UNROLLED for (int t = 0; t < TEAM; t++)
        UNROLLED for (int r = 0; r < PANEL_HEIGHT; r++) sums[t][r] = wide_splat(0);
    for (const Unpacked *end = panel + blocks; panel < end; panel++, x += TEAM)
        add_block(Q8_0, (Weights){.is_unpacked = true, .unpacked = panel}, PANEL_HEIGHT, x, TEAM, sums, 0);
    UNROLLED for (int t = 0; t < TEAM; t++)
        UNROLLED for (int r = 0; r < PANEL_HEIGHT; r++) wide_store(out + t * QUERY_LANES + r * WIDE, sums[t][r]);
}

/* 127 * e^x to the nearest whole number, in the low byte, for x up to 0. */
INLINE uint32_t share_code(float x) {
    x = x < -10.0f ? -10.0f : x;
    float shifted = fused(x, 1.44269504f, ROUNDER), r = fused(x, 1.44269504f, ROUNDER - shifted);
    float series = fused(fused(fused(7.0068f, r, 30.8115f), r, 88.0441f), r, 126.9909f); /* 127 * 2^r, within 0.02 */
    return bits_of_float(float_of_bits(bits_of_float(series) + (bits_of_float(shifted) << 23)) + ROUNDER) & 0xFF;
}

/* Until all blocks are known, `offsets` holds this one's peaks, and `scales[1]` the sums of its codes. */
INLINE void round_shares(float scores[BLOCK][QUERY_LANES], Unpacked *out) {
    float peaks[QUERY_LANES], totals[QUERY_LANES];
    uint32_t words[VECTORS][QUERY_LANES], sums[QUERY_LANES] = {0};
    _Pragma("GCC unroll 1") for (int q = 0; q < QUERY_LANES; q++) {
        float peak = scores[0][q];
        UNROLLED for (int k = 1; k < BLOCK; k++) peak = scores[k][q] > peak ? scores[k][q] : peak;
        peaks[q] = peak;
    }
    for (int v = 0; v < VECTORS; v++) {
        _Pragma("GCC unroll 1") for (int q = 0; q < QUERY_LANES; q++) {
            uint32_t word = BYTE_CENTRE * 0x01010101u;
            UNROLLED for (int i = 0; i < 4; i++) {
                uint32_t code = share_code(scores[4 * v + i][q] - peaks[q]);
                word |= code << 8 * i, sums[q] += code;
            }
            words[v][q] = word;
        }
    }
    for (int q = 0; q < QUERY_LANES; q++) totals[q] = (float)(int32_t)sums[q];
    memcpy(out->codes, words, sizeof words);
    memcpy(out->offsets, peaks, sizeof peaks);
    memcpy(out->scales[1], totals, sizeof totals);
}

/* Gives each block of shares its scale, and returns each query's sum of shares. */
INLINE void scale_shares(Unpacked *shares, int blocks, float *restrict totals) {
    float highest[QUERY_LANES], peaks[QUERY_LANES], sums[QUERY_LANES], scales[QUERY_LANES];
    for (int q = 0; q < QUERY_LANES; q++) highest[q] = -INFINITY, totals[q] = 0;
    for (int b = 0; b < blocks; b++) {
        memcpy(peaks, shares[b].offsets, sizeof peaks);
        _Pragma("GCC unroll 1") for (int q = 0; q < QUERY_LANES; q++) highest[q] = peaks[q] > highest[q] ? peaks[q] : highest[q];
    }
    for (int b = 0; b < blocks; b++) {
        memcpy(peaks, shares[b].offsets, sizeof peaks);
        memcpy(sums, shares[b].scales[1], sizeof sums);
        _Pragma("GCC unroll 1") for (int q = 0; q < QUERY_LANES; q++) {
            scales[q] = exponential(peaks[q] - highest[q]);
            totals[q] += scales[q] * sums[q];
        }
        set_scales(shares + b, scales);
    }
}

TARGET void attend_all_int8(const QueryBlock *block) {
    int size = block->head_size, size_blocks = divide_up(size, BLOCK), key_blocks = divide_up(block->key_count, BLOCK);
    Unpacked *queries = block->scratch, *shares = queries + size_blocks;
    for (int leader = 0; leader < block->count; leader += QUERY_LANES) {
        int count = least(QUERY_LANES, block->count - leader);
        _Alignas(64) float scores[BLOCK][QUERY_LANES], totals[QUERY_LANES];
        round_queries(block, leader, count, queries);
        for (int first = 0; first < block->key_count; first += BLOCK) {
            for (int k = 0; k < BLOCK; k += TEAM)
                pass_lanes(queries, size_blocks, (const Block *)block->keys + (first + k) * size_blocks, scores[k]);
            for (int k = block->key_count - first; k < BLOCK; k++)
                for (int q = 0; q < QUERY_LANES; q++) scores[k][q] = -INFINITY;
            round_shares(scores, shares + first / BLOCK);
        }
        scale_shares(shares, key_blocks, totals);
        for (int q = 0; q < QUERY_LANES; q++) totals[q] = 1 / totals[q];
        for (int first = 0; first < size; first += TEAM) {
            pass_lanes(shares, key_blocks, (const Block *)block->values + first * key_blocks, scores[0]);
            for (int q = 0; q < count; q++)
                for (int i = 0; i < least(TEAM, size - first); i++)
                    block->out[(leader + q) * block->stride + first + i] = scores[i][q] * totals[q];
        }
    }
}
