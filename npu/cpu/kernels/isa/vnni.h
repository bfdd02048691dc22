/* The dot product of unsigned and signed bytes in one instruction, DOT_BYTES, which has two encodings. */
#include "x86.h"

enum { BYTE_CENTRE = 128 };

typedef __m256i Dot;

INLINE Dot dot_start(const int32_t *start) { return splat_four(start ? start : ZERO_START); }

INLINE Dot dot_step(Dot dot, Bytes codes, const int8_t *x, int v, int count, int bits) {
    return DOT_BYTES(dot, codes, splat_four(x + 4 * v));
}

INLINE Floats dot_end(Dot dot) { return _mm256_castsi256_ps(dot); }
