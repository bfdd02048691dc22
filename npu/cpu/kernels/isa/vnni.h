/* The product of bytes in one instruction, DOT_BYTES, which has two encodings. */
#include "x86.h"

/* Two sums halve the chain of latencies. */
INLINE Floats dot(const Bytes *codes, const int8_t *x, int count, int bits) {
    Bytes sums[2] = {_mm256_setzero_si256(), _mm256_setzero_si256()};
    UNROLLED for (int v = 0; v < count; v++) {
        Bytes activations = activations_for(codes[v], x + 4 * v, bits);
        sums[v % 2] = DOT_BYTES(sums[v % 2], unsigned_codes(codes[v], bits), activations);
    }
    return _mm256_cvtepi32_ps(_mm256_add_epi32(sums[0], sums[1]));
}
