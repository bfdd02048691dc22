/* Attention without a mask, for the patches of a picture. Each lane holds one query, so that the softmax needs no sum
 * across lanes, and a head of any size needs no padding. The softmax is kept up to date from run to run of keys. */

/* Turns a run's scores into shares, and scales what has been added up so far to their new peaks. */
INLINE void share_out(float *restrict scores, int keys, float *restrict peaks, float *restrict totals, float *restrict results,
                      int size) {
    float highest[SLAB_WIDTH], kept[SLAB_WIDTH], sums[SLAB_WIDTH];
    for (int q = 0; q < SLAB_WIDTH; q++) highest[q] = peaks[q];
    for (const float *row = scores; row < scores + keys * SLAB_WIDTH; row += SLAB_WIDTH)
        _Pragma("GCC unroll 1") for (int q = 0; q < SLAB_WIDTH; q++) highest[q] = row[q] > highest[q] ? row[q] : highest[q];
    _Pragma("GCC unroll 1") for (int q = 0; q < SLAB_WIDTH; q++) {
        kept[q] = exponential(peaks[q] - highest[q]);
        sums[q] = totals[q] * kept[q];
    }
    for (float *row = scores; row < scores + keys * SLAB_WIDTH; row += SLAB_WIDTH)
        _Pragma("GCC unroll 1") for (int q = 0; q < SLAB_WIDTH; q++) sums[q] += row[q] = exponential(row[q] - highest[q]);
    for (float *row = results; row < results + size * SLAB_WIDTH; row += SLAB_WIDTH)
        for (int q = 0; q < SLAB_WIDTH; q++) row[q] *= kept[q];
    for (int q = 0; q < SLAB_WIDTH; q++) peaks[q] = highest[q], totals[q] = sums[q];
}

TARGET void attend_all(const QueryBlock *block) {
    int size = block->head_size;
    float *queries = block->scratch, *results = queries + size * SLAB_WIDTH, *scores = results + size * SLAB_WIDTH;
    for (int leader = 0; leader < block->count; leader += SLAB_WIDTH) {
        int count = least(SLAB_WIDTH, block->count - leader);
        float peaks[SLAB_WIDTH], totals[SLAB_WIDTH];
        for (int q = 0; q < SLAB_WIDTH; q++) {
            const float *query = block->queries + (leader + least(q, count - 1)) * block->stride;
            for (int i = 0; i < size; i++) queries[i * SLAB_WIDTH + q] = query[i] * block->scale;
            peaks[q] = -INFINITY, totals[q] = 0;
        }
        memset(results, 0, (size_t)size * SLAB_WIDTH * sizeof(float));
        for (int first = 0; first < block->key_count; first += KEY_BLOCK) {
            int keys = least(KEY_BLOCK, block->key_count - first);
            size_t at = (size_t)first * size;
            multiply_slab(keys, (Scalars){(const float *)block->keys + at, (size_t)size, 1}, queries, size, scores, false);
            share_out(scores, keys, peaks, totals, results, size);
            multiply_slab(size, (Scalars){(const float *)block->values + at, 1, (size_t)size}, scores, keys, results, true);
        }
        for (int q = 0; q < count; q++) {
            float *out = block->out + (leader + q) * block->stride, factor = 1 / totals[q];
            for (int i = 0; i < size; i++) out[i] = results[i * SLAB_WIDTH + q] * factor;
        }
    }
}
