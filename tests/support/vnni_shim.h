/* Lets an AVX2 machine run the AVX-VNNI kernels: SIMDe emulates the instruction, and the processor seems to have it,
 * and nothing better. */
#define _GNU_SOURCE
#include <cpuid.h>
#include <immintrin.h>
#include <simde/x86/avx512/dpbusd.h>

/* A copy in each unrolled loop would take the compiler a minute. */
static __attribute__((noinline)) __m256i emulated_dpbusd(__m256i sums, __m256i a, __m256i b) {
    return simde_mm256_dpbusd_epi32(sums, a, b);
}

#define FEATURES "avx2,fma,f16c"
#undef _mm256_dpbusd_avx_epi32
#define _mm256_dpbusd_avx_epi32 emulated_dpbusd
#define __get_cpuid_count(leaf, subleaf, a, b, c, d) (*(a) = bit_AVXVNNI)

/* The other x86 kernels are left out of this build. */
#define ISA_AVX2 ISA_PORTABLE
#define ISA_AVX512_VNNI ISA_PORTABLE
#define __builtin_cpu_supports(feature) (__builtin_strncmp(feature, "avx512", 6) && __builtin_cpu_supports(feature))
