/* Plain C: the reference for the others, and what any other processor runs. */
#define ISA ISA_PORTABLE
#define ISA_NAME "portable"
#include <math.h>
#include <stdint.h>
#include <string.h>

#include "../generic/attributes.h"

/* Loops of their own for each format and count would only slow the compiler. */
#undef UNROLLED
#define UNROLLED
#undef INLINE
#define INLINE static inline

#define EACH_LANE(value)                             \
    Floats result;                                   \
    for (int i = 0; i < 8; i++) result.at[i] = value; \
    return result

typedef struct {
    float at[8];
} Floats;

typedef struct {
    uint8_t at[32];
} Bytes;

static float load_half(const uint8_t *at) {
    int half = at[0] | at[1] << 8, exponent = half >> 10 & 31, fraction = half & 1023;
    float magnitude = exponent == 0    ? (float)fraction * 0x1p-24f
                      : exponent == 31 ? (fraction ? NAN : INFINITY)
                                       : (float)(1024 + fraction) * 0x1p-25f * (float)(1 << exponent);
    return half >> 15 ? -magnitude : magnitude;
}

static void store_half(uint8_t *at, float value) {
    float magnitude = fabsf(value);
    int half = isnan(value) ? 0x7E00 : 0x7C00;
    if (magnitude < 65520) {
        int exponent = magnitude < 0x1p-14f ? -14 : ilogbf(magnitude);
        half = ((exponent + 14) << 10) + (int)rintf(ldexpf(magnitude, 10 - exponent));
    }
    at[0] = (uint8_t)half;
    at[1] = (uint8_t)(half >> 8 | (signbit(value) ? 0x80 : 0));
}

static float load_bfloat(const uint8_t *at) {
    uint32_t bits = (uint32_t)at[0] << 16 | (uint32_t)at[1] << 24;
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* The product must not be rounded, and a double holds it. */
static float fused(float a, float b, float sum) { return (float)((double)a * b + sum); }

static float sum_of(const float x[8]) { return x[0] + x[1] + x[2] + x[3] + x[4] + x[5] + x[6] + x[7]; }

static void store(float *at, Floats x) { memcpy(at, x.at, sizeof x.at); }
static Floats load(const float *at) { EACH_LANE(at[i]); }
static Floats splat(float value) { EACH_LANE(value); }
static Floats add(Floats a, Floats b) { EACH_LANE(a.at[i] + b.at[i]); }
static Floats mul(Floats a, Floats b) { EACH_LANE(a.at[i] * b.at[i]); }
static Floats larger(Floats a, Floats b) { EACH_LANE(a.at[i] > b.at[i] ? a.at[i] : b.at[i]); }
static Floats fma8(Floats a, Floats b, Floats sum) { EACH_LANE(fused(a.at[i], b.at[i], sum.at[i])); }
static Floats load_halves(const uint8_t *at) { EACH_LANE(load_half(at + 2 * i)); }
static Floats load_bfloats(const uint8_t *at) { EACH_LANE(load_bfloat(at + 2 * i)); }
static Floats load_signed(const uint8_t *at) { EACH_LANE((int8_t)at[i]); }
static Floats in_register(Floats x) { return x; }

static void store_sums(float *at, const Floats v[4]) {
    for (int i = 0; i < 4; i++) at[i] = sum_of(v[i].at);
}

static Bytes load_bytes(const uint8_t *at) {
    Bytes x;
    memcpy(x.at, at, sizeof x.at);
    return x;
}

static Bytes merge(Bytes a, Bytes b) {
    for (int i = 0; i < 32; i++) a.at[i] |= b.at[i];
    return a;
}

static Bytes bits_of(Bytes x, int shift, int mask) {
    for (int i = 0; i < 32; i++) x.at[i] = (uint8_t)((shift >= 0 ? x.at[i] >> shift : x.at[i] << -shift) & mask);
    return x;
}

static Bytes less(Bytes x, int amount) {
    for (int i = 0; i < 32; i++) x.at[i] = (uint8_t)(x.at[i] - amount);
    return x;
}

static Bytes sixteen_bytes(const int8_t *at) {
    Bytes x = {{0}};
    memcpy(x.at, at, 16);
    return x;
}

static Bytes look_up(Bytes table, Bytes nibbles) {
    for (int i = 0; i < 32; i++) nibbles.at[i] = table.at[nibbles.at[i]];
    return nibbles;
}

enum { BYTE_CENTRE = 0, PANEL_HEIGHT = 1, MAX_DIRECT_QUERIES = 3 };

typedef struct {
    int32_t at[8];
} Dot;

static Dot dot_start(const int32_t *start) {
    Dot dot;
    for (int row = 0; row < 8; row++) dot.at[row] = *(start ? start : ZERO_START);
    return dot;
}

static Dot dot_step(Dot dot, Bytes codes, const int8_t *x, int v, int count, int bits) {
    int8_t fours[32];
    int16_t terms[32];
    for (int row = 0; row < 8; row++) memcpy(fours + 4 * row, x + 4 * v, 4);
    for (int i = 0; i < 32; i++) terms[i] = (int16_t)((int8_t)codes.at[i] * fours[i]);
#pragma GCC unroll 1
    for (int row = 0; row < 8; row++) dot.at[row] += terms[4 * row] + terms[4 * row + 1] + terms[4 * row + 2] + terms[4 * row + 3];
    return dot;
}

static Floats dot_end(Dot dot) {
    Floats floats;
    memcpy(floats.at, dot.at, sizeof floats.at);
    return floats;
}

#include "../generic/kernels.h"
