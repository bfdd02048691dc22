/* int8 matmuls on a Rockchip NPU, through librknnrt's matmul interface. npu/rknn/matmul/abi.py mirrors it.
 *
 * Python makes the contexts and buffers. A layer's matrices stand one above the other, each padded to whole bands of
 * rows. Its columns are cut into parts, and each part's rows into pieces, of which each belongs to one core.
 *
 * For M tokens, K columns and N rows, the NPU's native layouts are:
 *   A, the tokens    int8  [K / 16][M][16]
 *   B, the weights   int8  [N / 32][K / 32][32 rows][32 columns]
 *   C, the results   int32 [N / 4][M][4]
 */
#pragma once

#include "../accelerator.h"

enum { A_TILE = 16, BAND = 32, C_TILE = 4 };
enum { MAX_PART = 2560, MAX_BLOCK = 2048, MAX_BATCH = 128, MAX_BATCHES = 3, MAX_CORES = 3 };
enum { TO_DEVICE = 1, FROM_DEVICE = 2 };
enum { WRONG_RESULT = 1 }; /* a status of our own; the library's are 0 or negative */

typedef struct {
    int (*run)(uint64_t context);
    int (*sync)(uint64_t context, void *memory, int direction);
    int32_t statuses[MAX_CORES]; /* of each core's last matmul */
} Npu;

typedef struct {
    uint64_t owner; /* the context that allocated it */
    void *memory;   /* the library's description of it */
    void *data;
} Buffer;

/* It has a context for each of the layer's batch sizes, to which A, B and C are bound. */
typedef struct {
    uint64_t contexts[MAX_BATCHES];
    Buffer b, c[MAX_BATCHES];
    int32_t *column_sums; /* of B, for the checksum */
    int32_t first_row, rows, core;
} Piece;

typedef struct {
    Buffer a[MAX_BATCHES];
    Piece *pieces;
    const float *signs;               /* [columns]: those of the rotation */
    float *row_scales, *token_scales; /* [the layer's rows], [MAX_BATCH] */
    int32_t first_column, columns;    /* padded to a multiple of BAND */
} Part;

typedef struct {
    Npu *npu;
    Part *parts;
    int32_t batches[MAX_BATCHES]; /* each context's M, rising */
    int32_t batch_count, part_count, piece_count; /* pieces in each part */
    uint32_t calls;
} Int8Layer;

/* Rotates and rounds the matrices into the pieces' B. Returns false if memory runs out. */
EXPORT bool edgellm_int8_pack(Runtime *runtime, const Int8Layer *layer, const Matrix *matrices, int count);

/* Runs a piece on random tokens, and compares every result with the CPU's. Returns a status. */
EXPORT int edgellm_int8_verify(Runtime *runtime, const Int8Layer *layer, int part, int piece, int batch);

/* For `Offload.multiply`. After a failure, `Npu.statuses` has the cause. */
EXPORT bool edgellm_int8_multiply(void *layer, const Handover *matmul);

/* Rotates the part's columns of a row of `width` floats, and rounds them to codes. Returns their scale. */
float rotate_and_round(const Part *part, const float *row, int width, int8_t *codes);

/* Runs it, and makes its C readable. Returns a status. */
int run_piece(const Npu *npu, const Piece *piece, int batch);

static inline int padded_rows(const Matrix *matrix) { return divide_up(matrix->rows, BAND) * BAND; }

static inline size_t a_index(int batch_size, int token, int column) {
    return ((size_t)(column / A_TILE) * batch_size + token) * A_TILE + column % A_TILE;
}

static inline size_t b_index(int columns, int row, int column) {
    return (size_t)(row - row % BAND) * columns + (size_t)(column - column % BAND + row % BAND) * BAND + column % BAND;
}

static inline size_t c_index(int batch_size, int token, int row) {
    return ((size_t)(row / C_TILE) * batch_size + token) * C_TILE + row % C_TILE;
}
