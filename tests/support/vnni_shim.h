/* Lets an AVX2 machine run the AVX-VNNI kernels: SIMDe emulates the instruction, and the processor seems to have it. */
#define _GNU_SOURCE
#include <cpuid.h>
#include <immintrin.h>
#include <simde/x86/avx512/dpbusd.h>

#define FEATURES "avx2,fma,f16c"
#undef _mm256_dpbusd_avx_epi32
#define _mm256_dpbusd_avx_epi32 simde_mm256_dpbusd_epi32
#define __get_cpuid_count(leaf, subleaf, a, b, c, d) (*(a) = bit_AVXVNNI)
