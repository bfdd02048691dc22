/* AVX2: Intel since Haswell, AMD since Zen. */
#ifdef __x86_64__
#define ISA ISA_AVX2
#define ISA_NAME "avx2"
#define FEATURES "avx2,fma,f16c"
#include "x86_bytes.h"

enum { BYTE_CENTRE = 0, PANEL_HEIGHT = 2 };
#define DECODE_HEIGHT 2

/* Left alone, the compiler adds in a tree, whose branches push the weights out of the registers. */
#define IN_ORDER(sum) __asm__("" : "+x"(sum))

typedef struct {
    const int32_t *start; /* it takes no register until the first widening */
    Bytes narrow, wide;
} Dot;

INLINE Dot dot_start(const int32_t *start) { return (Dot){.start = start ? start : ZERO_START}; }

/* Sums stay in 16 bits for as many vectors as cannot overflow them. The instruction multiplies unsigned bytes by signed
 * ones, so 8-bit codes hand their signs to the activations. */
INLINE Dot dot_step(Dot dot, Bytes codes, const int8_t *x, int v, int count, int bits) {
    int run = bits == 8 ? 1 : 1 << (7 - bits);
    Bytes four = splat_four(x + 4 * v);
    Bytes pairs = bits == 8 ? _mm256_maddubs_epi16(_mm256_abs_epi8(codes), _mm256_sign_epi8(four, codes))
                            : _mm256_maddubs_epi16(codes, four);
    dot.narrow = v % run == 0 ? pairs : _mm256_add_epi16(dot.narrow, pairs);
    IN_ORDER(dot.narrow);
    if (v % run == run - 1 || v == count - 1) {
        Bytes fours = _mm256_madd_epi16(dot.narrow, _mm256_set1_epi16(1));
        dot.wide = _mm256_add_epi32(fours, v < run ? splat_four(dot.start) : dot.wide);
        IN_ORDER(dot.wide);
    }
    return dot;
}

INLINE Floats dot_end(Dot dot) { return _mm256_castsi256_ps(dot.wide); }

#include "../generic/kernels.h"
#endif
