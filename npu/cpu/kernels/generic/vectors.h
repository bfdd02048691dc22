/* Kernels over one vector of floats. Each lets a NaN through, so that the sampler can report it. */

INLINE uint32_t bits_of_float(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

INLINE float float_of_bits(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* Within 1e-6. The range is cut where no caller can tell, and well before slow subnormal numbers. */
INLINE float exponential(float x) {
    x = x < -60.0f ? -60.0f : x;
    x = x > 60.0f ? 60.0f : x;
    float shifted = fused(x, 1.44269504f, ROUNDER), r = fused(x, 1.44269504f, ROUNDER - shifted);
    float series = fused(fused(fused(0.00132647273f, r, 0.00967151305f), r, 0.0555073375f), r, 0.240222421f);
    series = fused(fused(series, r, 0.693146978f), r, 1); /* the best fit to 2^r, from -0.5 to 0.5 */
    return series * float_of_bits((bits_of_float(shifted) + 127) << 23);
}

INLINE float sum_lanes(Floats vector) {
    float lanes[LANES];
    store(lanes, vector);
    return ((lanes[0] + lanes[4]) + (lanes[1] + lanes[5])) + ((lanes[2] + lanes[6]) + (lanes[3] + lanes[7]));
}

/* Magnitudes compare like their bits, and a NaN's are the largest. */
INLINE float peak_of_block(const float *x) {
    uint32_t peak = 0;
#pragma GCC unroll 1
    for (int i = 0; i < BLOCK; i++) {
        uint32_t magnitude = bits_of_float(x[i]) & 0x7FFFFFFF;
        peak = magnitude > peak ? magnitude : peak;
    }
    return float_of_bits(peak);
}

/* Returns the scale. No code is -128. */
INLINE float round_block(const float *restrict x, int8_t *restrict codes) {
    float peak = peak_of_block(x), inverse = peak > 1e-30f ? 127 / peak : 0;
    for (int i = 0; i < BLOCK; i++) codes[i] = (int8_t)bits_of_float(x[i] * inverse + ROUNDER);
    return peak / 127;
}

TARGET void scale_vector(const float *x, float factor, int size, float *out) {
    for (int i = 0; i < size; i++) out[i] = x[i] * factor;
}

TARGET void add_vectors(const float *a, const float *b, int size, float *out) {
    for (int i = 0; i < size; i++) out[i] = a[i] + b[i];
}

TARGET void norm(const float *x, const float *gains, float epsilon, int size, float *out) {
    Floats squares = splat(0);
    int at = 0;
    for (; at + LANES <= size; at += LANES) squares = fma8(load(x + at), load(x + at), squares);
    float total = sum_lanes(squares);
    for (; at < size; at++) total += x[at] * x[at];
    float factor = 1 / sqrtf(total / (float)size + epsilon);
    if (gains)
        for (int i = 0; i < size; i++) out[i] = x[i] * factor * gains[i];
    else
        scale_vector(x, factor, size, out);
}

TARGET void softcap(const float *x, float limit, int size, float *out) {
    float factor = 2 / limit;
    for (int i = 0; i < size; i++) out[i] = limit - 2 * limit / (exponential(x[i] * factor) + 1);
}

/* GELU and SiLU are both g * sigmoid(a * g + b * g^3). */
TARGET void gate_vector(Activation activation, const float *gate, const float *x, int size, float *out) {
    if (activation == IDENTITY) {
        for (int i = 0; i < size; i++) out[i] = gate[i] * x[i];
        return;
    }
    if (activation == SIGMOID) {
        for (int i = 0; i < size; i++) out[i] = x[i] / (1 + exponential(-gate[i]));
        return;
    }
    float linear = activation == GELU ? 1.5957691216f : 1, cubic = activation == GELU ? linear * 0.044715f : 0;
    for (int i = 0; i < size; i++) {
        float g = gate[i];
        out[i] = g / (1 + exponential(-g * (linear + cubic * g * g))) * x[i];
    }
}

TARGET void rope(const float *restrict x, const float *restrict turns, int pairs, int size, float *restrict out) {
    for (int i = 0; i < pairs; i++) out[i] = x[i] * turns[i] - x[pairs + i] * turns[pairs + i];
    for (int i = 0; i < pairs; i++) out[pairs + i] = x[i] * turns[pairs + i] + x[pairs + i] * turns[i];
    memcpy(out + 2 * pairs, x + 2 * pairs, (size_t)(size - 2 * pairs) * sizeof(float));
}
