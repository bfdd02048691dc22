/* The operations on 32 bytes that AVX2 and AVX-VNNI share. */
#include "x86.h"

typedef __m256i Bytes;

INLINE Bytes load_bytes(const uint8_t *at) { return _mm256_loadu_si256((const void *)at); }
INLINE Bytes merge(Bytes a, Bytes b) { return _mm256_or_si256(a, b); }
INLINE Bytes less(Bytes x, int amount) { return _mm256_sub_epi8(x, _mm256_set1_epi8((char)amount)); }

/* (x >> shift) & mask, for each byte. A negative shift goes left. */
INLINE Bytes bits_of(Bytes x, int shift, int mask) {
    Bytes moved = shift >= 0 ? _mm256_srli_epi16(x, shift) : _mm256_slli_epi16(x, -shift);
    return _mm256_and_si256(moved, _mm256_set1_epi8((char)mask));
}

INLINE Bytes sixteen_bytes(const int8_t *at) { return _mm256_broadcastsi128_si256(_mm_loadu_si128((const void *)at)); }
INLINE Bytes look_up(Bytes table, Bytes nibbles) { return _mm256_shuffle_epi8(table, nibbles); }

INLINE Bytes splat_four(const void *at) { return _mm256_set1_epi32(load_four(at)); }
