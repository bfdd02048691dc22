/* Plain NEON: Cortex-A72 and A53, as in the RK3576. */
#ifdef __aarch64__
#define ISA ISA_NEON
#define ISA_NAME "neon"
#include "arm.h"

/* Each of the four sums holds two rows. They stay in 16 bits for as many vectors as cannot overflow them. */
INLINE Floats dot(const Bytes *codes, const int8_t *x, int count, int bits) {
    int run = bits == 8 ? 2 : 1 << (8 - bits);
    int32x4_t wide[4];
    int16x8_t narrow[4];
    UNROLLED for (int v = 0; v < count; v++) {
        int32_t word;
        memcpy(&word, x + 4 * v, sizeof word);
        int8x16_t four = vreinterpretq_s8_s32(vdupq_n_s32(word));
        UNROLLED for (int i = 0; i < 4; i++) {
            int8x16_t rows = i < 2 ? codes[v].low : codes[v].high;
            if (i % 2)
                narrow[i] = v % run ? vmlal_high_s8(narrow[i], rows, four) : vmull_high_s8(rows, four);
            else
                narrow[i] = v % run ? vmlal_s8(narrow[i], vget_low_s8(rows), vget_low_s8(four))
                                    : vmull_s8(vget_low_s8(rows), vget_low_s8(four));
            if (v % run == run - 1 || v == count - 1)
                wide[i] = v < run ? vpaddlq_s16(narrow[i]) : vpadalq_s16(wide[i], narrow[i]);
        }
    }
    return to_floats(vpaddq_s32(wide[0], wide[1]), vpaddq_s32(wide[2], wide[3]));
}

#include "../generic/kernels.h"
#endif
