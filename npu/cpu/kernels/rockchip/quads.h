/* Vectors of four floats: the width of the board's NEON, and of a tile of the NPU's results. */
#pragma once

#include <stdint.h>
#include <string.h>

typedef float Quad __attribute__((vector_size(16)));
typedef int32_t IntQuad __attribute__((vector_size(16)));

static inline Quad load_quad(const float *from) {
    Quad quad;
    memcpy(&quad, from, sizeof quad);
    return quad;
}

static inline Quad load_integers(const int32_t *from) {
    IntQuad quad;
    memcpy(&quad, from, sizeof quad);
    return __builtin_convertvector(quad, Quad);
}

static inline void store_quad(float *to, Quad quad) { memcpy(to, &quad, sizeof quad); }

/* GCC has Clang's spelling only from version 12. */
#ifdef __clang__
#define SHUFFLE __builtin_shufflevector
#else
#define SHUFFLE(a, b, ...) __builtin_shuffle(a, b, (IntQuad){__VA_ARGS__})
#endif

static inline void transpose(Quad q[4]) {
    Quad a = SHUFFLE(q[0], q[1], 0, 4, 1, 5), b = SHUFFLE(q[0], q[1], 2, 6, 3, 7);
    Quad c = SHUFFLE(q[2], q[3], 0, 4, 1, 5), d = SHUFFLE(q[2], q[3], 2, 6, 3, 7);
    q[0] = SHUFFLE(a, c, 0, 1, 4, 5), q[1] = SHUFFLE(a, c, 2, 3, 6, 7);
    q[2] = SHUFFLE(b, d, 0, 1, 4, 5), q[3] = SHUFFLE(b, d, 2, 3, 6, 7);
}
