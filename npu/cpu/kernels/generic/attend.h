/* Attention straight over the cache's slots. Entries become floats 8 at a time, once for all the queries.
 *
 * Every sum runs in the order of positions, so the result depends neither on the slots nor on the other queries.
 */

enum { PREFETCH_ENTRIES = 8 };

/* Past `stop` it repeats the last entry, whose share there is 0. */
INLINE void expand_entries(const Attention *attention, const uint8_t *entries, int first, int stop, float *out) {
    int size = attention->head_size;
    size_t bytes = entry_bytes(attention->format, size);
    const int64_t *order = attention->window->order;
    for (int i = 0; i < LANES; i++) {
        const uint8_t *coming = entries + order[least(first + i + PREFETCH_ENTRIES, stop - 1)] * bytes;
        for (size_t line = 0; line < bytes; line += 64) __builtin_prefetch(coming + line);
        expand(attention->format, size, entries + order[least(first + i, stop - 1)] * bytes, out + i * padded_size(size));
    }
}

INLINE Floats score_keys(const float *query, const float *keys, int size) {
    Floats sums[LANES];
    UNROLLED for (int key = 0; key < LANES; key++) sums[key] = splat(0);
    for (int at = 0; at < size; at += LANES) {
        Floats q = load(query + at);
        UNROLLED for (int key = 0; key < LANES; key++) sums[key] = fma8(q, load(keys + key * size + at), sums[key]);
    }
    return sum_each(sums);
}

INLINE void mix_values(const float *shares, const float *values, int size, float *out) {
    Floats share[LANES];
    UNROLLED for (int value = 0; value < LANES; value++) share[value] = splat(shares[value]);
    for (int at = 0; at < size; at += BLOCK) {
        Floats sums[BLOCK / LANES];
        UNROLLED for (int i = 0; i < BLOCK / LANES; i++) sums[i] = load(out + at + i * LANES);
        UNROLLED for (int value = 0; value < LANES; value++) {
            UNROLLED for (int i = 0; i < BLOCK / LANES; i++)
                sums[i] = fma8(share[value], load(values + value * size + at + i * LANES), sums[i]);
        }
        UNROLLED for (int i = 0; i < BLOCK / LANES; i++) store(out + at + i * LANES, sums[i]);
    }
}

/* Turns scores into shares that are not yet normalised, and returns their sum. */
TARGET float exponentiate(float *scores, int count) {
    int whole = count - count % LANES;
    Floats peaks = splat(scores[0]), totals = splat(0);
    for (int i = 0; i < whole; i += LANES) peaks = larger(peaks, load(scores + i));
    float lanes[LANES], peak = scores[0];
    store(lanes, peaks);
    for (int i = 0; i < LANES; i++) peak = lanes[i] > peak ? lanes[i] : peak;
    for (int i = whole; i < count; i++) peak = scores[i] > peak ? scores[i] : peak;
    for (int i = 0; i < count; i++) scores[i] = exponential(scores[i] - peak);
    for (int i = 0; i < whole; i += LANES) totals = add(totals, load(scores + i));
    float total = sum_lanes(totals);
    for (int i = whole; i < count; i++) total += scores[i];
    return total;
}

TARGET void attend(const Heads *heads) {
    const Attention *attention = heads->attention;
    int count = heads->count, size = padded_size(attention->head_size);
    int first = heads->queries[0].first, stop = heads->queries[0].stop;
    for (int q = 1; q < count; q++) {
        first = least(first, heads->queries[q].first);
        stop = heads->queries[q].stop > stop ? heads->queries[q].stop : stop;
    }
    size_t stride = (size_t)padded_size(stop - first);
    float *entries = heads->scratch, *vectors = entries + LANES * size, *scores = vectors + count * size;
    float totals[MAX_QUERIES];

    memset(entries, 0, (size_t)((LANES + count) * size) * sizeof(float));
    for (int q = 0; q < count; q++) {
        scale_vector(heads->queries[q].in, attention->scale, attention->head_size, vectors + q * size);
        if (!is_float(attention->format)) rotate(vectors + q * size, size);
    }
    for (int at = first; at < stop; at += LANES) {
        expand_entries(attention, heads->keys, at, stop, entries);
        for (int q = 0; q < count; q++)
            store(scores + q * stride + (at - first), score_keys(vectors + q * size, entries, size));
    }

    for (int q = 0; q < count; q++) {
        int before = heads->queries[q].first - first, seen = heads->queries[q].stop - heads->queries[q].first;
        float *row = scores + q * stride, *visible = row + before;
        if (attention->softcap > 0) softcap(visible, attention->softcap, seen, visible);
        totals[q] = exponentiate(visible, seen);
        memset(row, 0, (size_t)before * sizeof(float));
        memset(visible + seen, 0, (stride - (size_t)(before + seen)) * sizeof(float));
    }

    memset(vectors, 0, (size_t)(count * size) * sizeof(float));
    for (int at = first; at < stop; at += LANES) {
        expand_entries(attention, heads->values, at, stop, entries);
        for (int q = 0; q < count; q++) mix_values(scores + q * stride + (at - first), entries, size, vectors + q * size);
    }
    for (int q = 0; q < count; q++) {
        if (!is_float(attention->format)) rotate(vectors + q * size, size);
        scale_vector(vectors + q * size, 1 / totals[q], attention->head_size, heads->queries[q].out);
    }
}
