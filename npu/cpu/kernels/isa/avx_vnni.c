/* AVX-VNNI: Intel since Alder Lake, Panther Lake among them. */
#ifdef __x86_64__
#define ISA ISA_AVX_VNNI
#define ISA_NAME "avx-vnni"
#ifndef FEATURES /* the tests emulate the one instruction */
#define FEATURES "avx2,fma,f16c,avxvnni"
#endif
#include "x86_bytes.h"

enum { BYTE_CENTRE = 128, PANEL_HEIGHT = 2 };
#define DECODE_HEIGHT 2

typedef __m256i Dot;

INLINE Dot dot_start(const int32_t *start) { return splat_four(start ? start : ZERO_START); }

INLINE Dot dot_step(Dot dot, Bytes codes, const int8_t *x, int v, int count, int bits) {
    return _mm256_dpbusd_avx_epi32(dot, codes, splat_four(x + 4 * v));
}

INLINE Floats dot_end(Dot dot) { return _mm256_castsi256_ps(dot); }

#include "../generic/kernels.h"
#endif
