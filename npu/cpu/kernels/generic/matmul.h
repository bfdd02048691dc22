/* Chooses a matmul's kernel. Each format gets a function with loops of its own. */

/* The bands that share one token's activations in registers. */
#ifndef DECODE_HEIGHT
#define DECODE_HEIGHT 1
#endif

/* Up to here, unpacking for each team costs less than a panel. */
enum { MAX_STREAMED = 2 * TEAM };

INLINE void int8_matmul(Format format, const Matmul *matmul) {
    if (matmul->team == 1)
        stream_tiles(format, matmul, STREAMS / BAND, DECODE_HEIGHT, 1);
    else if (matmul->team == 2)
        stream_tiles(format, matmul, 2, 2, 2);
    else if (matmul->tokens <= MAX_STREAMED)
        stream_tiles(format, matmul, PANEL_HEIGHT, PANEL_HEIGHT, TEAM);
    else
        panel_tiles(format, matmul);
}

#define MATMUL(format, kernel) \
    TARGET void matmul_##format(const Matmul *matmul) { kernel(format, matmul); }

MATMUL(Q4_0, int8_matmul)
MATMUL(Q5_0, int8_matmul)
MATMUL(Q5_1, int8_matmul)
MATMUL(Q8_0, int8_matmul)
MATMUL(Q4_K, int8_matmul)
MATMUL(Q5_K, int8_matmul)
MATMUL(Q6_K, int8_matmul)
MATMUL(IQ4_NL, int8_matmul)
MATMUL(IQ4_XS, int8_matmul)
MATMUL(F16, float_matmul)
MATMUL(BF16, float_matmul)
MATMUL(F32, float_matmul)

TARGET void multiply(const Matmul *matmul) {
    static void (*const BY_FORMAT[])(const Matmul *) = {
        [Q4_0] = matmul_Q4_0, [Q5_0] = matmul_Q5_0, [Q5_1] = matmul_Q5_1, [Q8_0] = matmul_Q8_0, [Q4_K] = matmul_Q4_K,
        [Q5_K] = matmul_Q5_K, [Q6_K] = matmul_Q6_K, [F16] = matmul_F16,   [BF16] = matmul_BF16, [F32] = matmul_F32,
        [IQ4_NL] = matmul_IQ4_NL, [IQ4_XS] = matmul_IQ4_XS,
    };
    if (is_float(matmul->matrix->format) && matmul->tokens >= LEAST_PANEL_TOKENS)
        float_panels(matmul);
    else if (matmul->blocks || is_float(matmul->matrix->format))
        BY_FORMAT[matmul->matrix->format](matmul);
    else
        exact_matmul(matmul);
}
