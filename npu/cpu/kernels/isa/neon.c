/* Plain NEON: Cortex-A72 and A53, as in the RK3576. */
#ifdef __aarch64__
#define ISA ISA_NEON
#define ISA_NAME "neon"
#include "arm.h"

enum { BYTE_CENTRE = 0, PANEL_HEIGHT = 1 };

/* Each of the four sums holds two rows. */
typedef struct {
    const int32_t *start;
    int16x8_t narrow[4];
    int32x4_t wide[4];
} Dot;

INLINE Dot dot_start(const int32_t *start) { return (Dot){.start = start ? start : ZERO_START}; }

/* Sums stay in 16 bits for as many vectors as cannot overflow them. */
INLINE Dot dot_step(Dot dot, Bytes codes, const int8_t *x, int v, int count, int bits) {
    int run = bits == 8 ? 2 : 1 << (8 - bits);
    int32_t word;
    memcpy(&word, x + 4 * v, sizeof word);
    int8x16_t four = vreinterpretq_s8_s32(vdupq_n_s32(word));
    UNROLLED for (int i = 0; i < 4; i++) {
        int8x16_t rows = i < 2 ? codes.low : codes.high;
        if (i % 2)
            dot.narrow[i] = v % run ? vmlal_high_s8(dot.narrow[i], rows, four) : vmull_high_s8(rows, four);
        else
            dot.narrow[i] = v % run ? vmlal_s8(dot.narrow[i], vget_low_s8(rows), vget_low_s8(four))
                                    : vmull_s8(vget_low_s8(rows), vget_low_s8(four));
        if (v % run == run - 1 || v == count - 1)
            dot.wide[i] = v < run ? vpaddlq_s16(dot.narrow[i]) : vpadalq_s16(dot.wide[i], dot.narrow[i]);
    }
    return dot;
}

INLINE Floats dot_end(Dot dot) {
    int32x4_t start = vld1q_dup_s32(dot.start);
    return (Floats){vreinterpretq_f32_s32(start + vpaddq_s32(dot.wide[0], dot.wide[1])),
                    vreinterpretq_f32_s32(start + vpaddq_s32(dot.wide[2], dot.wide[3]))};
}

#include "../generic/kernels.h"
#endif
