/* Shares out the operations that need no weights beyond a vector. */
#include <string.h>

#include "runtime.h"

enum { PIECE = 1024 }; /* floats */

static void each_vector(const void *context, int first, int stop, int worker) {
    const Call *call = context;
    const Op *op = call->op;
    const Isa *isa = call->runtime->isa;
    for (int vector = first; vector < stop; vector++) {
        size_t at = (size_t)vector * op->size;
        if (op->kind == OP_NORM) {
            isa->norm(op->a + at, op->b, op->factor, op->size, op->out + at);
        } else if (op->kind == OP_LAYER_NORM) {
            isa->layer_norm(op->a + at, op->b, op->c, op->factor, op->size, op->out + at);
        } else {
            const float *turns = op->b + (size_t)token_of(call, vector / op->parts) * 2 * op->number;
            isa->rope(op->a + at, turns, op->number, op->size, op->out + at);
        }
    }
}

void run_vectorwise(const Call *call) {
    pool_share(call->runtime->pool, each_vector, call, call->rows * call->op->parts, SHARED_FLOATS / call->op->size);
}

static size_t element_count(const Call *call) { return (size_t)call->rows * call->op->parts * call->op->size; }

static void each_piece(const void *context, int first, int stop, int worker) {
    const Call *call = context;
    const Op *op = call->op;
    const Isa *isa = call->runtime->isa;
    for (size_t at = (size_t)first * PIECE; at < (size_t)stop * PIECE; at += PIECE) {
        size_t left = element_count(call) - at;
        int size = left < PIECE ? (int)left : PIECE;
        switch (op->kind) {
        case OP_ADD: isa->add(op->a + at, op->b + at, size, op->out + at); break;
        case OP_SCALE: isa->scale(op->a + at, op->factor, size, op->out + at); break;
        case OP_SOFTCAP: isa->softcap(op->a + at, op->factor, size, op->out + at); break;
        case OP_GELU: isa->gelu(op->a + at, op->number, size, op->out + at); break;
        case OP_CLAMP: isa->clamp(op->a + at, op->b[0], op->b[1], size, op->out + at); break;
        case OP_GATE: isa->gate(op->number, op->a + at, op->b + at, size, op->out + at); break;
        }
    }
}

void run_elementwise(const Call *call) {
    int pieces = (int)((element_count(call) + PIECE - 1) / PIECE);
    pool_share(call->runtime->pool, each_piece, call, pieces, SHARED_FLOATS / PIECE);
}

void run_copy(const Call *call) {
    const Op *op = call->op;
    size_t width = (size_t)op->parts * op->size, size = (size_t)op->size;
    for (int row = 0; row < call->rows; row++) {
        if (op->kind == OP_PART)
            memcpy(op->out + row * size, op->a + row * width + op->number * size, size * sizeof(float));
        else
            memcpy(op->out + row * width, op->a + token_of(call, row) * width, width * sizeof(float));
    }
}
