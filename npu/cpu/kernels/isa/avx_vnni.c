/* AVX-VNNI: Intel since Alder Lake, Panther Lake among them. */
#ifdef __x86_64__
#define ISA ISA_AVX_VNNI
#define ISA_NAME "avx-vnni"
#ifndef FEATURES /* the tests emulate the one instruction */
#define FEATURES "avx2,fma,f16c,avxvnni"
#endif
#define DOT_BYTES _mm256_dpbusd_avx_epi32
#include "vnni.h"

enum { PANEL_HEIGHT = 2 };

#include "../generic/kernels.h"
#endif
