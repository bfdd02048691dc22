/* The recurrent mixers. Each token's arithmetic is the same wherever it stands in a step, so chunks change no bit. */

TARGET void convolve(const float *const *inputs, const float *weights, int taps, size_t stride, int size,
                     float *restrict out) {
    for (int i = 0; i < size; i++) out[i] = inputs[0][i] * weights[i];
    for (int tap = 1; tap < taps; tap++) {
        const float *restrict input = inputs[tap], *restrict weight = weights + tap * stride;
        for (int i = 0; i < size; i++) out[i] += input[i] * weight[i];
    }
}

enum { STRIP_VECTORS = STRIP / LANES };

/* Repeats the recorded tokens' updates, with the very arithmetic of the pass below. */
TARGET void fold_records(const Strip *strip, float *folded) {
    for (int row = 0; row < strip->head_size; row++) {
        Floats values[STRIP_VECTORS];
        UNROLLED for (int v = 0; v < STRIP_VECTORS; v++) values[v] = load(strip->matrix + row * STRIP + v * LANES);
        for (size_t at = 0; at < strip->recorded * strip->record_stride; at += strip->record_stride) {
            Floats decay = splat(strip->decays[at]), k = splat(strip->keys[at + row]);
            UNROLLED for (int v = 0; v < STRIP_VECTORS; v++)
                values[v] = fma8(decay, values[v], mul(k, load(strip->updates + at + v * LANES)));
        }
        UNROLLED for (int v = 0; v < STRIP_VECTORS; v++) store(folded + row * STRIP + v * LANES, values[v]);
    }
}

/* One pass over the strip for each token: it decays and updates each row, reads it with this token's query,
 * and reads it with the next token's key. The strip stays in the first-level cache throughout.
 * From the first tentative token on, the passes write to the spare strip. */
TARGET void delta_rule(const Strip *strip) {
    int size = strip->head_size, certain = strip->tokens - strip->tentative;
    float *matrix = strip->recorded && certain < 0 ? strip->spare : strip->matrix;
    if (strip->recorded) fold_records(strip, matrix);
    if (!strip->tokens) return;
    const float *query = strip->queries_and_keys;
    Floats recalled[STRIP_VECTORS];
    UNROLLED for (int v = 0; v < STRIP_VECTORS; v++) recalled[v] = splat(0);
    for (int row = 0; row < size; row++) {
        UNROLLED for (int v = 0; v < STRIP_VECTORS; v++)
            recalled[v] = fma8(splat(query[size + row]), load(matrix + row * STRIP + v * LANES), recalled[v]);
    }
    for (int token = 0; token < strip->tokens; token++, query += 2 * size) {
        bool is_last = token == strip->tokens - 1;
        const float *key = query + size, *next_key = is_last ? key : key + 2 * size;
        const float *value = strip->values + token * strip->value_stride;
        float *out = strip->out + token * strip->out_stride;
        Gates gates = strip->gates[token];
        Floats decay = splat(gates.decay), update[STRIP_VECTORS], result[STRIP_VECTORS];
        UNROLLED for (int v = 0; v < STRIP_VECTORS; v++) {
            update[v] = mul(splat(gates.beta), fma8(splat(-gates.decay), recalled[v], load(value + v * LANES)));
            recalled[v] = result[v] = splat(0);
            if (token >= certain) store(strip->updates + (token - certain) * strip->record_stride + v * LANES, update[v]);
        }
        const float *before = matrix;
        if (token >= certain) matrix = strip->spare;
        if (!is_last) __builtin_prefetch(value + strip->value_stride);
#pragma GCC unroll 4
        for (int row = 0; row < size; row++) {
            if (is_last) __builtin_prefetch(strip->matrix + (size + row) * STRIP); /* the next strip */
            Floats k = splat(key[row]), q = splat(query[row]), next = splat(next_key[row]);
            UNROLLED for (int v = 0; v < STRIP_VECTORS; v++) {
                int at = row * STRIP + v * LANES;
                Floats updated = fma8(decay, load(before + at), mul(k, update[v]));
                store(matrix + at, updated);
                result[v] = fma8(q, updated, result[v]);
                recalled[v] = fma8(next, updated, recalled[v]);
            }
        }
        UNROLLED for (int v = 0; v < STRIP_VECTORS; v++) store(out + v * LANES, result[v]);
    }
}
