/* NEON with the dot product: Cortex-A76 and A55, as in the RK3588. */
#ifdef __aarch64__
#define ISA ISA_NEON_DOT
#define ISA_NAME "neon-dot"
#define FEATURES "arch=armv8.2-a+dotprod"
#include "arm.h"

/* The lane must be a literal. */
INLINE int32x4_t dot_lane(int32x4_t sum, int8x16_t codes, int8x16_t x, int lane) {
    switch (lane) {
    case 0: return vdotq_laneq_s32(sum, codes, x, 0);
    case 1: return vdotq_laneq_s32(sum, codes, x, 1);
    case 2: return vdotq_laneq_s32(sum, codes, x, 2);
    default: return vdotq_laneq_s32(sum, codes, x, 3);
    }
}

INLINE Floats dot(const Bytes *codes, const int8_t *x, int count, int bits) {
    int32x4_t low = vdupq_n_s32(0), high = low;
    UNROLLED for (int v = 0; v < count; v++) {
        int8x16_t sixteen = vld1q_s8(x + 16 * (v / 4));
        low = dot_lane(low, codes[v].low, sixteen, v % 4);
        high = dot_lane(high, codes[v].high, sixteen, v % 4);
    }
    return to_floats(low, high);
}

#include "../generic/kernels.h"
#endif
