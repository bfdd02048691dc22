/* The vector operations that both NEON kernels share. Each vector is a pair of registers. */
#include <arm_neon.h>
#include <stdint.h>
#include <string.h>

#include "../generic/attributes.h"

typedef struct {
    float32x4_t low, high;
} Floats;

typedef struct {
    int8x16_t low, high;
} Bytes;

enum { MAX_DIRECT_QUERIES = 3 }; /* widening a half takes as long as two multiply-adds */

INLINE Floats load(const float *at) { return (Floats){vld1q_f32(at), vld1q_f32(at + 4)}; }
INLINE void store(float *at, Floats x) { vst1q_f32(at, x.low), vst1q_f32(at + 4, x.high); }
INLINE Floats splat(float value) { return (Floats){vdupq_n_f32(value), vdupq_n_f32(value)}; }
INLINE Floats add(Floats a, Floats b) { return (Floats){vaddq_f32(a.low, b.low), vaddq_f32(a.high, b.high)}; }
INLINE Floats mul(Floats a, Floats b) { return (Floats){vmulq_f32(a.low, b.low), vmulq_f32(a.high, b.high)}; }
INLINE Floats larger(Floats a, Floats b) { return (Floats){vmaxq_f32(a.low, b.low), vmaxq_f32(a.high, b.high)}; }

INLINE Floats fma8(Floats a, Floats b, Floats sum) {
    return (Floats){vfmaq_f32(sum.low, a.low, b.low), vfmaq_f32(sum.high, a.high, b.high)};
}

INLINE float fused(float a, float b, float sum) { return __builtin_fmaf(a, b, sum); }

INLINE Floats to_floats(int32x4_t low, int32x4_t high) { return (Floats){vcvtq_f32_s32(low), vcvtq_f32_s32(high)}; }

INLINE Floats load_halves(const uint8_t *at) {
    float16x8_t halves = vreinterpretq_f16_u8(vld1q_u8(at));
    return (Floats){vcvt_f32_f16(vget_low_f16(halves)), vcvt_high_f32_f16(halves)};
}

INLINE Floats load_bfloats(const uint8_t *at) {
    uint16x8_t tops = vreinterpretq_u16_u8(vld1q_u8(at));
    return (Floats){vreinterpretq_f32_u32(vshll_n_u16(vget_low_u16(tops), 16)),
                    vreinterpretq_f32_u32(vshll_high_n_u16(tops, 16))};
}

INLINE Floats load_signed(const uint8_t *at) {
    int16x8_t wide = vmovl_s8(vld1_s8((const int8_t *)at));
    return to_floats(vmovl_s16(vget_low_s16(wide)), vmovl_high_s16(wide));
}

INLINE float load_half(const uint8_t *at) {
    __fp16 half;
    memcpy(&half, at, sizeof half);
    return half;
}

INLINE void store_half(uint8_t *at, float value) {
    __fp16 half = value;
    memcpy(at, &half, sizeof half);
}

INLINE Floats in_register(Floats x) { return x; }

/* Writes the sum of each of four vectors. */
INLINE void store_sums(float *at, const Floats v[4]) {
    vst1q_f32(at, vpaddq_f32(vpaddq_f32(vaddq_f32(v[0].low, v[0].high), vaddq_f32(v[1].low, v[1].high)),
                             vpaddq_f32(vaddq_f32(v[2].low, v[2].high), vaddq_f32(v[3].low, v[3].high))));
}

INLINE Bytes load_bytes(const uint8_t *at) { return (Bytes){vld1q_s8((const int8_t *)at), vld1q_s8((const int8_t *)at + 16)}; }
INLINE Bytes merge(Bytes a, Bytes b) { return (Bytes){vorrq_s8(a.low, b.low), vorrq_s8(a.high, b.high)}; }
INLINE Bytes less(Bytes x, int amount) { return (Bytes){x.low - (int8_t)amount, x.high - (int8_t)amount}; }
INLINE Bytes sixteen_bytes(const int8_t *at) { return (Bytes){vld1q_s8(at), vld1q_s8(at)}; }

INLINE Bytes look_up(Bytes table, Bytes nibbles) {
    return (Bytes){vqtbl1q_s8(table.low, vreinterpretq_u8_s8(nibbles.low)), vqtbl1q_s8(table.low, vreinterpretq_u8_s8(nibbles.high))};
}

INLINE int8x16_t half_bits_of(int8x16_t x, int shift, int mask) {
    uint8x16_t bytes = vreinterpretq_u8_s8(x), moved = shift >= 0 ? bytes >> (uint8_t)shift : bytes << (uint8_t)-shift;
    return vreinterpretq_s8_u8(shift >= 0 && mask == 0xFF >> shift ? moved : moved & (uint8_t)mask);
}

/* (x >> shift) & mask, for each byte. A negative shift goes left. */
INLINE Bytes bits_of(Bytes x, int shift, int mask) {
    return (Bytes){half_bits_of(x.low, shift, mask), half_bits_of(x.high, shift, mask)};
}
