/* AVX2: Intel since Haswell, AMD since Zen. */
#ifdef __x86_64__
#define ISA ISA_AVX2
#define ISA_NAME "avx2"
#define FEATURES "avx2,fma,f16c"
#include "x86.h"

/* Left alone, the compiler adds in a tree, whose branches push the weights out of the registers. */
#define IN_ORDER(sum) __asm__("" : "+x"(sum))

/* Sums stay in 16 bits for as many vectors as cannot overflow them. */
INLINE Floats dot(const Bytes *codes, const int8_t *x, int count, int bits) {
    int run = bits == 8 ? 1 : 1 << (7 - bits);
    Bytes wide = _mm256_setzero_si256(), narrow = wide;
    UNROLLED for (int v = 0; v < count; v++) {
        Bytes pairs = _mm256_maddubs_epi16(unsigned_codes(codes[v], bits), activations_for(codes[v], x + 4 * v, bits));
        narrow = v % run == 0 ? pairs : _mm256_add_epi16(narrow, pairs);
        IN_ORDER(narrow);
        if (v % run == run - 1 || v == count - 1) {
            Bytes fours = _mm256_madd_epi16(narrow, _mm256_set1_epi16(1));
            wide = v < run ? fours : _mm256_add_epi32(wide, fours);
            IN_ORDER(wide);
        }
    }
    return _mm256_cvtepi32_ps(wide);
}

#include "../generic/kernels.h"
#endif
