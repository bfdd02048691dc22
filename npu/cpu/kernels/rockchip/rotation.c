/* Spreads a row's outliers, so that one scale serves all of it. Tokens and weights get the same orthonormal rotation,
 * which leaves their products as they were: fixed random signs, then a Hadamard transform of each block. */
#include <math.h>

#include "int8.h"
#include "quads.h"

static inline void butterflies(Quad q[4]) {
    Quad a = q[0] + q[1], b = q[0] - q[1], c = q[2] + q[3], d = q[2] - q[3];
    q[0] = a + c, q[1] = b + d, q[2] = a - c, q[3] = b - d;
}

/* `size` is a power of two, and at least 16. Each 16 results come out transposed, which no product can tell. */
static void rotate_block(const float *x, const float *signs, int size, float *out) {
    float factor = 1 / sqrtf((float)size);
    Quad q[4];
    for (int at = 0; at < size; at += 16) {
        for (int i = 0; i < 4; i++) q[i] = load_quad(x + at + 4 * i) * load_quad(signs + at + 4 * i) * factor;
        butterflies(q);
        transpose(q);
        butterflies(q);
        for (int i = 0; i < 4; i++) store_quad(out + at + 4 * i, q[i]);
    }
    int done = 16;
    for (; 4 * done <= size; done *= 4) {
        for (float *run = out; run < out + size; run += 4 * done) {
            for (float *at = run; at < run + done; at += 4) {
                for (int i = 0; i < 4; i++) q[i] = load_quad(at + i * done);
                butterflies(q);
                for (int i = 0; i < 4; i++) store_quad(at + i * done, q[i]);
            }
        }
    }
    for (float *at = out; done < size && at < out + done; at += 4) {
        Quad low = load_quad(at), high = load_quad(at + done);
        store_quad(at, low + high);
        store_quad(at + done, low - high);
    }
}

static inline int32_t bits_of(float value) {
    int32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

/* A NaN has spread over its whole block by now, so the first lanes are enough to let it reach the scale. */
static float peak_of(const float *x, int size) {
    float peaks[BAND] = {0}, peak = 0, nans = 0;
    for (int at = 0; at < size; at += BAND) {
        nans += x[at] * 0;
#pragma GCC unroll 1
        for (int i = 0; i < BAND; i++) peaks[i] = peaks[i] > fabsf(x[at + i]) ? peaks[i] : fabsf(x[at + i]);
    }
    for (int i = 0; i < BAND; i++) peak = peaks[i] > peak ? peaks[i] : peak;
    return peak + nans;
}

float rotate_and_round(const Part *part, const float *row, int width, int8_t *restrict codes) {
    _Alignas(64) float rotated[MAX_PART];
    int size = part->columns, present = width - part->first_column;
    const float *x = row + part->first_column;
    if (present < size) {
        memset(rotated, 0, (size_t)size * sizeof(float));
        x = memcpy(rotated, x, (size_t)present * sizeof(float));
    }
    /* The largest blocks that fit: 1,536 columns are 1,024 and 512. */
    for (int block = MAX_BLOCK, at = 0; at < size; block /= 2) {
        if (at + block > size) continue;
        rotate_block(x + at, part->signs + at, block, rotated + at);
        at += block;
    }
    float peak = peak_of(rotated, size), inverse = peak > 1e-30f ? 127 / peak : 0;
    /* The addition rounds to a whole number, which then stands in the low bits. */
    for (int i = 0; i < size; i++) codes[i] = (int8_t)bits_of(rotated[i] * inverse + 0x1.8p23f);
    return peak / 127;
}
