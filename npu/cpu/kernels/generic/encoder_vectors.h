/* The kernels over one vector that only a picture's encoder needs. Each lets a NaN through. */

TARGET void layer_norm(const float *x, const float *gains, const float *biases, float epsilon, int size, float *out) {
    Floats sums = splat(0);
    int at = 0;
    for (; at + LANES <= size; at += LANES) sums = add(sums, load(x + at));
    float total = sum_lanes(sums);
    for (; at < size; at++) total += x[at];
    float mean = total / (float)size;
    for (int i = 0; i < size; i++) out[i] = x[i] - mean;
    norm(out, gains, epsilon, size, out);
    add_vectors(out, biases, size, out);
}

/* The exact form takes the error function from formula 7.1.26 of Abramowitz and Stegun, which is within 1.5e-7. */
TARGET void gelu(const float *x, bool is_exact, int size, float *out) {
    if (!is_exact) {
        for (int i = 0; i < size; i++) out[i] = x[i] / (1 + exponential(x[i] * fused(x[i] * x[i], -0.0713548163f, -1.5957691216f)));
        return;
    }
    for (int i = 0; i < size; i++) {
        float z = fabsf(x[i]) * 0.70710678f, t = 1 / fused(0.3275911f, z, 1);
        float series = fused(fused(fused(fused(1.061405429f, t, -1.453152027f), t, 1.421413741f), t, -0.284496736f), t, 0.254829592f);
        float tail = 0.5f * t * series * exponential(-z * z);
        out[i] = x[i] * (x[i] < 0 ? tail : 1 - tail);
    }
}

TARGET void clamp(const float *x, float low, float high, int size, float *out) {
    for (int i = 0; i < size; i++) out[i] = x[i] < low ? low : x[i] > high ? high : x[i];
}
