/* AVX-512 VNNI: AMD since Zen 4, and Intel's servers. Quantised matmuls take two tiles in each vector. */
#ifdef __x86_64__
#define ISA ISA_AVX512_VNNI
#define ISA_NAME "avx512-vnni"
#define FEATURES "avx2,fma,f16c,avx512f,avx512vl,avx512bw,avx512vnni"
#define BAND 2
#include "x86.h"

enum { BYTE_CENTRE = 128, PANEL_HEIGHT = 2 };

typedef __m512 Wide;
typedef __m512i Bytes, Dot;

INLINE Wide wide_splat(float value) { return _mm512_set1_ps(value); }
INLINE Wide wide_add(Wide a, Wide b) { return _mm512_add_ps(a, b); }
INLINE Wide wide_mul(Wide a, Wide b) { return _mm512_mul_ps(a, b); }
INLINE Wide wide_fma(Wide a, Wide b, Wide sum) { return _mm512_fmadd_ps(a, b, sum); }

INLINE Floats tile_of(Wide x, int tile) {
    return tile ? _mm256_castpd_ps(_mm512_extractf64x4_pd(_mm512_castps_pd(x), 1)) : _mm512_castps512_ps256(x);
}

INLINE Wide wide_load(const float *at) { return _mm512_loadu_ps(at); }
INLINE Wide wide_halves(const uint8_t *at) { return _mm512_cvtph_ps(_mm256_loadu_si256((const void *)at)); }

INLINE Wide wide_bfloats(const uint8_t *at) {
    return _mm512_castsi512_ps(_mm512_slli_epi32(_mm512_cvtepu16_epi32(_mm256_loadu_si256((const void *)at)), 16));
}

INLINE Wide band_halves(const uint8_t *const *band, size_t at) {
    return _mm512_cvtph_ps(_mm256_loadu2_m128i((const void *)(band[1] + at), (const void *)(band[0] + at)));
}

INLINE Wide band_signed(const uint8_t *const *band, size_t at) {
    __m128i first = _mm_loadl_epi64((const void *)(band[0] + at)), second = _mm_loadl_epi64((const void *)(band[1] + at));
    return _mm512_cvtepi32_ps(_mm512_cvtepi8_epi32(_mm_unpacklo_epi64(first, second)));
}

INLINE Bytes band_bytes(const uint8_t *const *band, size_t at) {
    __m256i first = _mm256_loadu_si256((const void *)(band[0] + at)), second = _mm256_loadu_si256((const void *)(band[1] + at));
    return _mm512_inserti64x4(_mm512_castsi256_si512(first), second, 1);
}

INLINE Bytes merge(Bytes a, Bytes b) { return _mm512_or_si512(a, b); }
INLINE Bytes less(Bytes x, int amount) { return _mm512_sub_epi8(x, _mm512_set1_epi8((char)amount)); }
INLINE Bytes sixteen_bytes(const int8_t *at) { return _mm512_broadcast_i32x4(_mm_loadu_si128((const void *)at)); }
INLINE Bytes look_up(Bytes table, Bytes nibbles) { return _mm512_shuffle_epi8(table, nibbles); }

INLINE Bytes bits_of(Bytes x, int shift, int mask) {
    Bytes moved = shift >= 0 ? _mm512_srli_epi16(x, shift) : _mm512_slli_epi16(x, -shift);
    return _mm512_and_si512(moved, _mm512_set1_epi8((char)mask));
}

INLINE Dot dot_start(const int32_t *start) { return _mm512_set1_epi32(*(start ? start : ZERO_START)); }

INLINE Dot dot_step(Dot dot, Bytes codes, const int8_t *x, int v, int count, int bits) {
    return _mm512_dpbusd_epi32(dot, codes, _mm512_set1_epi32(load_four(x + 4 * v)));
}

INLINE Wide dot_end(Dot dot) { return _mm512_castsi512_ps(dot); }

#include "../generic/kernels.h"
#endif
