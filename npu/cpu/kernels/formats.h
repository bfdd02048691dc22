/* How weights, activations and cache entries lie in memory, on every instruction set.
 *
 * A quantised matrix is a run of tiles of 8 rows. A tile is a run of spans of 32 or 256 columns. A span has a header,
 * each of whose fields holds one value for each of the 8 rows, and then the codes of each block of 32 columns.
 *
 * A block unpacks to 8 vectors of 32 bytes. Vector v holds columns 4v to 4v + 3, with row r in its 32-bit lane r.
 * So a dot product with four broadcast activations needs no sum across lanes. generic/unpack.h has each type's bits.
 *
 * A float matrix is a run of tiles of 16 rows, each stored column by column.
 */
#pragma once

#include "edgellm.h"

enum { LANES = 8, BLOCK = 32, FLOAT_TILE_ROWS = 16 };

typedef struct {
    int span, header_bytes, bits;
} Layout;

static const Layout LAYOUTS[] = {
    [Q4_0] = {32, 16, 4},   [Q5_0] = {32, 16, 5},   [Q5_1] = {32, 32, 5},   [Q8_0] = {32, 16, 8},
    [Q4_K] = {256, 160, 4}, [Q5_K] = {256, 160, 5}, [Q6_K] = {256, 144, 6}, [IQ4_NL] = {32, 16, 4},
    [IQ4_XS] = {256, 80, 4}, [F16] = {1, 0, 16},    [BF16] = {1, 0, 16},    [F32] = {1, 0, 32},
};

static inline bool is_float(Format format) { return format >= F16; }

static inline int tile_rows(Format format) { return is_float(format) ? FLOAT_TILE_ROWS : LANES; }

static inline size_t span_bytes(Format format) {
    return (size_t)(LAYOUTS[format].header_bytes + tile_rows(format) * LAYOUTS[format].span * LAYOUTS[format].bits / 8);
}

static inline size_t tile_bytes(const Matrix *matrix) {
    return span_bytes(matrix->format) * (size_t)(matrix->columns / LAYOUTS[matrix->format].span);
}

static inline int divide_up(int count, int step) { return (count + step - 1) / step; }

static inline int least(int a, int b) { return a < b ? a : b; }

static inline int tile_count(const Matrix *matrix) { return divide_up(matrix->rows, tile_rows(matrix->format)); }

/* 32 activations, rounded to 8 bits for one format of weights. */
typedef struct {
    int8_t codes[BLOCK];
    float scale, sum;  /* the sum is that of the rounded values, for the weights' offsets */
    int32_t starts[2]; /* what each part's dot product starts from; see generic/tile.h */
} Block;

/* Tokens meet the weights in teams, whose blocks lie [block][token]. The last token fills the last team. */
enum { TEAM = 4 };

static inline int team_size(int tokens) { return tokens <= 2 ? tokens : TEAM; }

/* A cache entry is one head's key or value: floats, or GGUF's Q8_0 or Q4_0 blocks of the rotated vector. */
static inline size_t entry_bytes(Format format, int size) {
    int bits = LAYOUTS[format].bits;
    return (size_t)(is_float(format) ? size * bits / 8 : size / BLOCK * (2 + BLOCK * bits / 8));
}
