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

enum { BYTE_CENTRE = 0, PANEL_HEIGHT = 1 };

/* A copy of a register, or a load that broadcasts, takes a turn from the two pipes that run `sdot`. A plain load takes
 * none. So panels hold centred codes, whose sums all start alike, and what an instruction overwrites is loaded again. */
#define CENTRES_PANELS true
#define RELOAD(floats) ((Floats){*(const volatile float32x4_t *)&(floats).low, *(const volatile float32x4_t *)&(floats).high})

typedef struct {
    int32x4_t low, high;
} Dot;

INLINE Dot dot_start(const int32_t *start) {
    const volatile int32x4_t *zero = (const int32x4_t *)ZERO_START;
    return start ? (Dot){vld1q_dup_s32(start), vld1q_dup_s32(start)} : (Dot){*zero, *zero};
}

INLINE Dot dot_step(Dot dot, Bytes codes, const int8_t *x, int v, int count, int bits) {
    int8x16_t sixteen = vld1q_s8(x + 16 * (v / 4));
    return (Dot){dot_lane(dot.low, codes.low, sixteen, v % 4), dot_lane(dot.high, codes.high, sixteen, v % 4)};
}

INLINE Floats dot_end(Dot dot) { return (Floats){vreinterpretq_f32_s32(dot.low), vreinterpretq_f32_s32(dot.high)}; }

#include "../generic/kernels.h"
#endif
