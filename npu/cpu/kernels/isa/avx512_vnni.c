/* The AVX-VNNI kernels in AVX-512's encoding, with panels 512 bits wide: AMD since Zen 4, and Intel's servers. */
#ifdef __x86_64__
#define ISA ISA_AVX512_VNNI
#define ISA_NAME "avx512-vnni"
#define FEATURES "avx2,fma,f16c,avx512f,avx512vl,avx512bw,avx512vnni"
#define DOT_BYTES _mm256_dpbusd_epi32
#include "vnni.h"

enum { PANEL_HEIGHT = 4 };
#define WIDE_PANELS "../isa/avx512_panel.h"

#include "../generic/kernels.h"
#endif
