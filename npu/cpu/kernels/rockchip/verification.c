/* The check at the start. The products are integers, so the NPU's must equal the CPU's to the bit. */
#include <stdatomic.h>

#include "int8.h"
#include "quads.h"

typedef struct {
    const int8_t *a, *b;
    const int32_t *c;
    atomic_bool *differs;
    int tokens, columns, rows;
} Comparison;

static void compare_tokens(const void *context, int first, int stop, int worker) {
    const Comparison *matmul = context;
    int16_t token_codes[C_TILE][MAX_PART], row_codes[MAX_PART]; /* every compiler multiplies these well */
    for (int leader = first; leader < stop; leader += C_TILE) {
        int tokens = least(C_TILE, stop - leader);
        for (int token = 0; token < tokens; token++)
            for (int column = 0; column < matmul->columns; column++)
                token_codes[token][column] = matmul->a[a_index(matmul->tokens, leader + token, column)];
        for (int row = 0; row < matmul->rows; row++) {
            for (int column = 0; column < matmul->columns; column += BAND) {
                const int8_t *codes = matmul->b + b_index(matmul->columns, row, column);
                for (int i = 0; i < BAND; i++) row_codes[column + i] = codes[i];
            }
            for (int token = 0; token < tokens; token++) {
                int32_t sum = 0;
                for (int column = 0; column < matmul->columns; column++)
                    sum += token_codes[token][column] * row_codes[column];
                if (sum != matmul->c[c_index(matmul->tokens, leader + token, row)]) atomic_store(matmul->differs, true);
            }
        }
    }
}

int edgellm_int8_verify(Runtime *runtime, const Int8Layer *layer, int part_index, int piece_index, int batch) {
    const Part *part = &layer->parts[part_index];
    const Piece *piece = &part->pieces[piece_index];
    const Buffer *a = &part->a[batch];
    int tokens = layer->batches[batch];
    uint32_t random = (uint32_t)piece->contexts[batch]; /* so that no earlier result is the right one */
    for (int8_t *code = a->data, *end = code + tokens * part->columns; code < end; code++) {
        random = random * 1664525 + 1013904223;
        *code = (int8_t)((int)((random >> 16) % 255) - 127);
    }
    int status = layer->npu->sync(a->owner, a->memory, TO_DEVICE);
    if (status || (status = run_piece(layer->npu, piece, batch))) return status;
    atomic_bool differs = false;
    Comparison matmul = {a->data, piece->b.data, piece->c[batch].data, &differs, tokens, part->columns, piece->rows};
    pool_enter(runtime->pool);
    pool_share(runtime->pool, compare_tokens, &matmul, tokens, C_TILE);
    pool_leave(runtime->pool);
    return atomic_load(&differs) ? WRONG_RESULT : 0;
}
