/* Keys and values to cache entries and back. */

enum { MAX_ROTATION = 512 };

/* The largest power of two that divides the head. */
INLINE int rotation_size(int size) { return least(size & -size, MAX_ROTATION); }

/* An orthonormal Hadamard transform, which spreads outliers over the whole head. It is its own inverse. */
TARGET void rotate(float *x, int size) {
    int run = rotation_size(size);
    for (float *at = x; at < x + size; at += 4) {
        float a = at[0] + at[1], b = at[0] - at[1], c = at[2] + at[3], d = at[2] - at[3];
        at[0] = a + c, at[1] = b + d, at[2] = a - c, at[3] = b - d;
    }
    for (int half = 4; half < run; half *= 2) {
        for (float *at = x; at < x + size; at += 2 * half) {
            for (int i = 0; i < half; i++) {
                float a = at[i], b = at[half + i];
                at[i] = a + b, at[half + i] = a - b;
            }
        }
    }
    scale_vector(x, 1 / sqrtf((float)run), size, x);
}

/* Of a few scales near the one that maps the extreme to -8, takes the one with the least error. Returns it. */
TARGET float round_nibbles(const float *x, uint8_t *packed) {
    float peak = peak_of_block(x), extreme = peak, best_scale = peak * 0, best_fit = -1, best[BLOCK] = {0};
    for (int i = 0; i < BLOCK; i++) extreme = x[i] == -peak ? -peak : extreme;
    for (float reach = 7; reach <= 9 && peak > 1e-15f && peak < 1e15f; reach += 0.25f) {
        float codes[BLOCK], inverse = -reach / extreme;
        for (int i = 0; i < BLOCK; i++) {
            float code = (x[i] * inverse + ROUNDER) - ROUNDER;
            codes[i] = code < -8 ? -8 : code > 7 ? 7 : code;
        }
        Floats products = splat(0), squares = splat(0);
        for (int i = 0; i < BLOCK; i += LANES) {
            products = fma8(load(codes + i), load(x + i), products);
            squares = fma8(load(codes + i), load(codes + i), squares);
        }
        float scale = sum_lanes(products) / sum_lanes(squares), fit = scale * sum_lanes(products);
        if (fit > best_fit) {
            best_fit = fit, best_scale = scale;
            memcpy(best, codes, sizeof best);
        }
    }
    for (int i = 0; i < BLOCK / 2; i++) packed[i] = (uint8_t)((int)best[i] + 8 + 16 * ((int)best[BLOCK / 2 + i] + 8));
    return best_fit < 0 ? peak : best_scale; /* too large a peak overflows f16, and is reported */
}

TARGET void encode(Format format, int size, const float *x, uint8_t *entry) {
    if (format == F32) {
        memcpy(entry, x, (size_t)size * sizeof(float));
    } else if (format == F16) {
        for (int i = 0; i < size; i++) store_half(entry + 2 * i, x[i]);
    } else {
        int run = rotation_size(size);
        for (const float *end = x + size; x < end; x += run) {
            float rotated[MAX_ROTATION];
            memcpy(rotated, x, (size_t)run * sizeof(float));
            rotate(rotated, run);
            for (int at = 0; at < run; at += BLOCK, entry += entry_bytes(format, BLOCK)) {
                const float *block = rotated + at;
                store_half(entry, format == Q8_0 ? round_block(block, (int8_t *)entry + 2) : round_nibbles(block, entry + 2));
            }
        }
    }
}

/* A quantised entry stays rotated. */
INLINE void expand(Format format, int size, const uint8_t *entry, float *x) {
    if (format == F32) {
        memcpy(x, entry, (size_t)size * sizeof(float));
    } else if (format == F16) {
        int whole = size - size % LANES;
        for (int at = 0; at < whole; at += LANES) store(x + at, load_halves(entry + 2 * at));
        for (int at = whole; at < size; at++) x[at] = load_half(entry + 2 * at);
    } else if (format == Q8_0) {
        for (int at = 0; at < size; at += BLOCK, entry += 2 + BLOCK) {
            Floats scale = splat(load_half(entry));
            for (int i = 0; i < BLOCK; i += LANES) store(x + at + i, mul(load_signed(entry + 2 + i), scale));
        }
    } else {
        for (int at = 0; at < size; at += BLOCK, entry += 2 + BLOCK / 2) {
            Floats scale = splat(load_half(entry));
            uint8_t codes[BLOCK];
            for (int i = 0; i < BLOCK / 2; i++) codes[i] = (uint8_t)((entry[2 + i] & 15) - 8);
            for (int i = 0; i < BLOCK / 2; i++) codes[BLOCK / 2 + i] = (uint8_t)((entry[2 + i] >> 4) - 8);
            for (int i = 0; i < BLOCK; i += LANES) store(x + at + i, mul(load_signed(codes + i), scale));
        }
    }
}

TARGET void decode(Format format, int size, const uint8_t *entry, float *x) {
    expand(format, size, entry, x);
    if (!is_float(format)) rotate(x, size);
}
