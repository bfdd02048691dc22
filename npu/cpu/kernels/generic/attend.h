/* Attention straight over the cache's slots, a run of entries at a time.
 *
 * Every sum runs in the order of positions, so the result depends neither on the slots nor on the other queries.
 */

/* F16 entries are read in place for up to MAX_DIRECT_QUERIES. For more, it pays to turn them into floats once. */
enum { DIRECT_RUN = 16 };

typedef struct {
    const Attention *attention;
    int queries, first, stop; /* the range of `order` that any query sees */
    bool is_direct;
    Rows vectors, scores; /* the queries, and later the results; the scores, and later the shares */
    float *expanded;
} Batch;

/* The addresses of a run and of the next. Past the end it repeats the last entry. */
INLINE Entries find_run(const Batch *batch, const uint8_t *entries, int first, int run, const uint8_t *table[2 * MAX_RUN]) {
    size_t bytes = entry_bytes(batch->attention->format, batch->attention->head_size);
    const int64_t *order = batch->attention->window->order;
    if (first > batch->first) memcpy(table, table + run, (size_t)run * sizeof *table);
    int i = first > batch->first ? run : 0;
    for (; i < least(2 * run, batch->stop - first); i++) table[i] = entries + (uint32_t)order[first + i] * (uint64_t)(uint32_t)bytes;
    for (; i < 2 * run; i++) table[i] = table[i - 1];
    return (Entries){table, table + run, least(run, batch->stop - first), 0, bytes};
}

/* `size` elements of each entry, from its offset on. */
OUTLINED void expand_entries(Format format, const Entries *entries, int size, Rows out) {
    for (int i = 0; i < entries->count; i++) {
        const uint8_t *entry = entries->at[i] + entries->offset;
        if (format == F16 && size % BLOCK == 0)
            for (int at = 0; at < size; at += BLOCK) expand(F16, BLOCK, entry + 2 * at, from_row(out, i).at + at);
        else
            expand(format, size, entry, from_row(out, i).at);
    }
}

INLINE void list_rows(Rows rows, int count, const uint8_t *table[MAX_RUN]) {
    for (int i = 0; i < count; i++) table[i] = (const uint8_t *)from_row(rows, i).at;
}

OUTLINED void score_all(const Batch *batch, const uint8_t *keys) {
    const uint8_t *table[2 * MAX_RUN], *floats[MAX_RUN];
    Rows expanded = {batch->expanded, batch->vectors.stride};
    int size = batch->attention->head_size, run = key_run(size);
    list_rows(expanded, run, floats);
    if (size % BLOCK) memset(expanded.at, 0, run * expanded.stride * sizeof(float));
    for (int first = batch->first; first < batch->stop; first += run) {
        Entries entries = find_run(batch, keys, first, run, table);
        entries.count = divide_up(entries.count, KEY_TILE) * KEY_TILE;
        Rows scores = {batch->scores.at + (first - batch->first), batch->scores.stride};
        if (batch->is_direct) {
            pass_run(true, F16, batch->queries, batch->vectors, entries, scores);
        } else {
            expand_entries(batch->attention->format, &entries, size, expanded);
            entries.at = floats;
            pass_run(true, F32, batch->queries, batch->vectors, entries, scores);
        }
    }
}

OUTLINED void mix_all(const Batch *batch, const uint8_t *values) {
    const uint8_t *table[2 * MAX_RUN], *floats[MAX_RUN];
    Rows expanded = {batch->expanded, BLOCK};
    int size = batch->attention->head_size, run = batch->is_direct ? DIRECT_RUN : MAX_RUN;
    Format format = batch->attention->format;
    list_rows(expanded, run, floats);
    if (size % BLOCK) memset(expanded.at, 0, run * expanded.stride * sizeof(float));
    for (int first = batch->first; first < batch->stop; first += run) {
        Entries entries = find_run(batch, values, first, run, table);
        entries.bytes = entry_bytes(format, BLOCK);
        Rows shares = {batch->scores.at + (first - batch->first), batch->scores.stride};
        for (int from = 0; from < size; from += BLOCK) {
            Rows out = {batch->vectors.at + from, batch->vectors.stride};
            entries.at = table, entries.offset = entry_bytes(format, from);
            if (batch->is_direct) {
                pass_run(false, F16, batch->queries, shares, entries, out);
            } else {
                expand_entries(format, &entries, least(BLOCK, size - from), expanded);
                entries.at = floats;
                pass_run(false, F32, batch->queries, shares, entries, out);
            }
        }
    }
}

/* Turns scores into shares that are not yet normalised, and returns their sum. */
TARGET float exponentiate(float *scores, int count) {
    int whole = count - count % BLOCK;
    Floats peaks[BLOCK_VECTORS], totals[BLOCK_VECTORS];
    UNROLLED for (int v = 0; v < BLOCK_VECTORS; v++) peaks[v] = splat(scores[0]), totals[v] = splat(0);
    for (int i = 0; i < whole; i += BLOCK)
        UNROLLED for (int v = 0; v < BLOCK_VECTORS; v++) peaks[v] = larger(peaks[v], load(scores + i + v * LANES));
    float lanes[LANES], peak = scores[0];
    store(lanes, larger(larger(peaks[0], peaks[1]), larger(peaks[2], peaks[3])));
    for (int i = 0; i < LANES; i++) peak = lanes[i] > peak ? lanes[i] : peak;
    for (int i = whole; i < count; i++) peak = scores[i] > peak ? scores[i] : peak;
    for (int i = 0; i < count; i++) scores[i] = exponential(scores[i] - peak);
    for (int i = 0; i < whole; i += BLOCK)
        UNROLLED for (int v = 0; v < BLOCK_VECTORS; v++) totals[v] = add(totals[v], load(scores + i + v * LANES));
    float total = sum_lanes(add(add(totals[0], totals[1]), add(totals[2], totals[3])));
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
    float *expanded = heads->scratch, totals[MAX_QUERIES];
    Rows vectors = {expanded + expanded_floats(size), (size_t)size};
    Rows scores = {from_row(vectors, count).at, score_floats(stop - first)};
    bool is_direct = attention->format == F16 && size == attention->head_size && count <= MAX_DIRECT_QUERIES;
    Batch batch = {attention, count, first, stop, is_direct, vectors, scores, expanded};

    memset(vectors.at, 0, (size_t)(count * size) * sizeof(float));
    for (int q = 0; q < count; q++) {
        scale_vector(heads->queries[q].in, attention->scale, attention->head_size, from_row(vectors, q).at);
        if (!is_float(attention->format)) rotate(from_row(vectors, q).at, size);
    }
    score_all(&batch, heads->keys);

    for (int q = 0; q < count; q++) {
        int before = heads->queries[q].first - first, seen = heads->queries[q].stop - heads->queries[q].first;
        float *row = from_row(scores, q).at, *visible = row + before;
        if (attention->softcap > 0) softcap(visible, attention->softcap, seen, visible);
        totals[q] = exponentiate(visible, seen);
        memset(row, 0, (size_t)before * sizeof(float));
        memset(visible + seen, 0, (size_t)(stop - heads->queries[q].stop) * sizeof(float));
    }

    memset(vectors.at, 0, (size_t)(count * size) * sizeof(float));
    mix_all(&batch, heads->values);
    for (int q = 0; q < count; q++) {
        if (!is_float(attention->format)) rotate(from_row(vectors, q).at, size);
        scale_vector(from_row(vectors, q).at, 1 / totals[q], attention->head_size, heads->queries[q].out);
    }
}
