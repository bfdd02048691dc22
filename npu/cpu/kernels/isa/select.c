/* Asks the processor what it can run. */
#include "../isa.h"

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__aarch64__)
#include <asm/hwcap.h>
#include <sys/auxv.h>
#endif

extern const Isa ISA_AVX_VNNI, ISA_AVX512_VNNI, ISA_AVX2, ISA_NEON_DOT, ISA_NEON, ISA_PORTABLE;

const Isa *usable_isa(int index) {
    const Isa *usable[4];
    int count = 0;
#if defined(__x86_64__)
    unsigned a, b, c, d;
    bool has_f16c = __get_cpuid(1, &a, &b, &c, &d) && (c & bit_F16C);
    if (has_f16c && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
        bool has_avx512 = __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw");
        if (has_avx512 && __builtin_cpu_supports("avx512vnni")) usable[count++] = &ISA_AVX512_VNNI;
        if (__get_cpuid_count(7, 1, &a, &b, &c, &d) && (a & bit_AVXVNNI)) usable[count++] = &ISA_AVX_VNNI;
        usable[count++] = &ISA_AVX2;
    }
#elif defined(__aarch64__)
    if (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) usable[count++] = &ISA_NEON_DOT;
    usable[count++] = &ISA_NEON;
#endif
    usable[count++] = &ISA_PORTABLE;
    return index < count ? usable[index] : NULL;
}
