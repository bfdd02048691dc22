/* The operations on floats that AVX2 and its successors share. */
#include <immintrin.h>
#include <stdint.h>
#include <string.h>

#include "../generic/attributes.h"

typedef __m256 Floats;

enum { MAX_DIRECT_QUERIES = 9 };

INLINE Floats load(const float *at) { return _mm256_loadu_ps(at); }
INLINE void store(float *at, Floats x) { _mm256_storeu_ps(at, x); }
INLINE Floats splat(float value) { return _mm256_set1_ps(value); }
INLINE Floats add(Floats a, Floats b) { return _mm256_add_ps(a, b); }
INLINE Floats mul(Floats a, Floats b) { return _mm256_mul_ps(a, b); }
INLINE Floats larger(Floats a, Floats b) { return _mm256_max_ps(a, b); }
INLINE Floats fma8(Floats a, Floats b, Floats sum) { return _mm256_fmadd_ps(a, b, sum); }
INLINE float fused(float a, float b, float sum) { return __builtin_fmaf(a, b, sum); }

INLINE Floats load_halves(const uint8_t *at) { return _mm256_cvtph_ps(_mm_loadu_si128((const void *)at)); }

INLINE Floats load_bfloats(const uint8_t *at) {
    return _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_cvtepu16_epi32(_mm_loadu_si128((const void *)at)), 16));
}

INLINE Floats load_signed(const uint8_t *at) {
    return _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(_mm_loadl_epi64((const void *)at)));
}

INLINE float load_half(const uint8_t *at) {
    uint16_t half;
    memcpy(&half, at, sizeof half);
    return _cvtsh_ss(half);
}

INLINE void store_half(uint8_t *at, float value) {
    uint16_t half = _cvtss_sh(value, _MM_FROUND_TO_NEAREST_INT);
    memcpy(at, &half, sizeof half);
}

/* Or the compiler may load it again for each use. */
INLINE Floats in_register(Floats x) {
    __asm__("" : "+v"(x));
    return x;
}

INLINE Floats fold_pairs(Floats a, Floats b) { return add(_mm256_shuffle_ps(a, b, 0x88), _mm256_shuffle_ps(a, b, 0xDD)); }

/* Writes the sum of each of four vectors. */
INLINE void store_sums(float *at, const Floats v[4]) {
    Floats halves = fold_pairs(fold_pairs(v[0], v[1]), fold_pairs(v[2], v[3]));
    _mm_storeu_ps(at, _mm_add_ps(_mm256_castps256_ps128(halves), _mm256_extractf128_ps(halves, 1)));
}

INLINE int32_t load_four(const void *at) {
    int32_t four;
    memcpy(&four, at, sizeof four);
    return four;
}
