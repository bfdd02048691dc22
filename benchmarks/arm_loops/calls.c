/* Makes one matmul between two marks, so that an emulator can trace it. Usage: calls ours|llamacpp FORMAT ROWS COLUMNS TOKENS
 *
 * No branch in either side's kernels depends on the data, so it is all zeros.
 */
#include <stdlib.h>
#include <string.h>

#include "isa.h"

typedef void Gemm(int columns, float *out, size_t stride, const void *weights, const void *x, int tokens, int rows);

/* What llama.cpp chooses on a core with `sdot` and without `smmla`, such as Cortex-A76. */
Gemm ggml_gemm_q4_0_4x4_q8_0, ggml_gemm_q4_K_8x4_q8_K, ggml_gemm_q5_K_8x4_q8_K, ggml_gemm_q6_K_8x4_q8_K, ggml_gemm_q8_0_4x4_q8_0;
extern const Isa ISA_NEON_DOT;

static const struct {
    const char *name;
    Format format;
    Gemm *gemm;
} KERNELS[] = {
    {"Q4_0", Q4_0, ggml_gemm_q4_0_4x4_q8_0},
    {"Q4_K", Q4_K, ggml_gemm_q4_K_8x4_q8_K},
    {"Q5_K", Q5_K, ggml_gemm_q5_K_8x4_q8_K},
    {"Q6_K", Q6_K, ggml_gemm_q6_K_8x4_q8_K},
    {"Q8_0", Q8_0, ggml_gemm_q8_0_4x4_q8_0},
};

__attribute__((noinline)) void mark(void) { __asm__ volatile(""); }

int main(int count, char **arguments) {
    int rows = atoi(arguments[3]), columns = atoi(arguments[4]), tokens = atoi(arguments[5]), k = 0;
    while (strcmp(KERNELS[k].name, arguments[2]) != 0) k++;
    void *weights = calloc(rows, 2 * columns), *x = calloc(tokens, 2 * columns);
    float *out = calloc(tokens, rows * sizeof(float));
    Matrix matrix = {.tiles = weights, .format = KERNELS[k].format, .rows = rows, .columns = columns};
    Matmul matmul = {&matrix, .blocks = x, .out = out, .tokens = tokens, .team = team_size(tokens), .stop_tile = rows / LANES};
    bool is_ours = strcmp(arguments[1], "ours") == 0;
    mark();
    if (is_ours)
        ISA_NEON_DOT.multiply(&matmul);
    else
        KERNELS[k].gemm(columns, out, rows, weights, x, tokens, rows);
    mark();
    return 0;
}
