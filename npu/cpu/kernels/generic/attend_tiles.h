/* Attention's two matmuls, for a few queries and a run of cache entries, in registers.
 *
 * Entries are F16 where they lie in the cache, or F32 after they have been expanded. Either way each sum has one order.
 */

enum { QUERY_TILE = 3, KEY_TILE = 4, BLOCK_VECTORS = BLOCK / LANES };

/* A run of entries, and what to prefetch of the next run's: `bytes` of each, from `offset` on. */
typedef struct {
    const uint8_t *const *at, *const *coming;
    int count;
    size_t offset, bytes;
} Entries;

/* Rows of floats, one for each query. */
typedef struct {
    float *at;
    size_t stride;
} Rows;

INLINE size_t element_bytes(Format format) { return (size_t)LAYOUTS[format].bits / 8; }

INLINE void score_tile(Format format, int queries, Rows vectors, Entries keys, Rows scores) {
    for (int first = 0; first < keys.count; first += KEY_TILE) {
        Floats sums[QUERY_TILE][KEY_TILE];
        UNROLLED for (int i = 0; i < queries * KEY_TILE; i++) sums[i / KEY_TILE][i % KEY_TILE] = splat(0);
        for (size_t block = 0; block < vectors.stride; block += BLOCK) {
            UNROLLED for (int k = 0; format == F16 && k < KEY_TILE; k++) prefetch(keys.coming[first + k], 2 * block, 1);
            UNROLLED for (int v = 0; v < BLOCK_VECTORS; v++) {
                size_t at = block + v * LANES;
                Floats query[QUERY_TILE];
                UNROLLED for (int q = 0; q < queries; q++) query[q] = in_register(load(vectors.at + q * vectors.stride + at));
                UNROLLED for (int k = 0; k < KEY_TILE; k++) {
                    Floats key = in_register(load_floats(format, keys.at[first + k] + at * element_bytes(format)));
                    UNROLLED for (int q = 0; q < queries; q++) sums[q][k] = fma8(query[q], key, sums[q][k]);
                }
            }
        }
        UNROLLED for (int q = 0; q < queries; q++) store_sums(scores.at + q * scores.stride + first, sums[q]);
    }
}

/* Adds one block of each value. */
INLINE void mix_tile(Format format, int queries, Rows shares, Entries values, Rows out) {
    size_t offset = format == F16 ? values.offset : 0;
    Floats sums[QUERY_TILE][BLOCK_VECTORS];
    UNROLLED for (int q = 0; q < queries; q++)
        UNROLLED for (int v = 0; v < BLOCK_VECTORS; v++) sums[q][v] = load(out.at + q * out.stride + v * LANES);
    for (int i = 0; i < values.count; i++) {
        if (format == F16) prefetch(values.coming[i], values.offset, 1);
        Floats share[QUERY_TILE];
        UNROLLED for (int q = 0; q < queries; q++) share[q] = splat(shares.at[q * shares.stride + i]);
        UNROLLED for (int v = 0; v < BLOCK_VECTORS; v++) {
            Floats value = in_register(load_floats(format, values.at[i] + offset + v * LANES * element_bytes(format)));
            UNROLLED for (int q = 0; q < queries; q++) sums[q][v] = fma8(share[q], value, sums[q][v]);
        }
    }
    UNROLLED for (int q = 0; q < queries; q++)
        UNROLLED for (int v = 0; v < BLOCK_VECTORS; v++) store(out.at + q * out.stride + v * LANES, sums[q][v]);
}

INLINE Rows from_row(Rows rows, int row) { return (Rows){rows.at + row * rows.stride, rows.stride}; }

INLINE void run_tile(bool is_scoring, Format format, int queries, int q, Rows in, Entries entries, Rows out) {
    if (is_scoring)
        score_tile(format, queries, from_row(in, q), entries, from_row(out, q));
    else
        mix_tile(format, queries, from_row(in, q), entries, from_row(out, q));
}

INLINE int fetch_entries(Entries entries, int first, int stop) {
    for (int i = first; i < stop; i++)
        for (size_t line = 0; line < entries.bytes; line += 64) prefetch_far(entries.coming[i], entries.offset + line);
    return stop;
}

/* Passes all the queries over a run. Over expanded entries, each tile of them fetches its share of the next run. */
INLINE void pass_run(bool is_scoring, Format format, int queries, Rows in, Entries entries, Rows out) {
    int q = 0, fetched = 0, share = divide_up(entries.count * QUERY_TILE, queries);
    for (; q + QUERY_TILE <= queries; q += QUERY_TILE) {
        if (format != F16) fetched = fetch_entries(entries, fetched, least(fetched + share, entries.count));
        run_tile(is_scoring, format, QUERY_TILE, q, in, entries, out);
    }
    if (format != F16) fetch_entries(entries, fetched, entries.count);
    if (queries - q == 2) run_tile(is_scoring, format, 2, q, in, entries, out);
    if (queries - q == 1) run_tile(is_scoring, format, 1, q, in, entries, out);
}
