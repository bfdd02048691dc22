/* A mixture of experts. Each chosen expert is read once for all its tokens, and the others are never touched. */
#include <float.h>
#include <math.h>
#include <string.h>

#include "runtime.h"

static float sigmoid(float x) { return 1 / (1 + expf(-x)); }

/* Gives the best experts their shares, and the others 0. Scores that are NaN give shares that are NaN. */
static void route(const Experts *experts, const float *scores, float *ranks, float *shares) {
    for (int i = 0; i < experts->count; i++) {
        ranks[i] = experts->selection_bias ? sigmoid(scores[i]) + experts->selection_bias[i] : scores[i];
        shares[i] = 0;
    }
    float top = 0, total = 0;
    for (int rank = 0; rank < experts->used; rank++) {
        int best = -1;
        for (int i = 0; i < experts->count; i++)
            if (shares[i] == 0 && (best < 0 || ranks[i] > ranks[best])) best = i;
        if (rank == 0) top = scores[best];
        float share = experts->is_sigmoid ? sigmoid(scores[best]) : expf(scores[best] - top);
        total += shares[best] = share == 0 ? FLT_MIN : share; /* 0 would mean that it is still free */
    }
    for (int i = 0; i < experts->count; i++)
        if (shares[i] != 0) shares[i] *= (experts->scales ? experts->scales[i] : 1) / total;
}

static Matrix of_expert(Matrix matrix, int expert, float *out) {
    matrix.tiles += (size_t)expert * (size_t)tile_count(&matrix) * tile_bytes(&matrix);
    matrix.out = out;
    return matrix;
}

bool run_experts(const Call *call) {
    Runtime *runtime = call->runtime;
    const Op *op = call->op;
    const Experts *experts = op->detail;
    size_t rows = (size_t)call->rows, count = (size_t)experts->count;
    size_t width = (size_t)op->size, inner = (size_t)experts->gate.rows;
    float *shares = reserve(&runtime->experts, (rows * (count + width + 2 * inner) + count) * sizeof(float));
    if (!shares) return false;
    float *x = shares + rows * count, *gate = x + rows * width, *up = gate + rows * inner, *ranks = up + rows * inner;

    for (size_t row = 0; row < rows; row++) route(experts, op->b + row * count, ranks, shares + row * count);
    memset(op->out, 0, rows * width * sizeof(float));
    for (int expert = 0; expert < experts->count; expert++) {
        const float *share = shares + expert;
        int tokens = 0;
        for (size_t row = 0; row < rows; row++)
            if (share[row * count] != 0) memcpy(x + tokens++ * width, op->a + row * width, width * sizeof(float));
        if (tokens == 0) continue;

        Matrix inward[] = {of_expert(experts->gate, expert, gate), of_expert(experts->up, expert, up)};
        Matrix outward = of_expert(experts->down, expert, x);
        if (!multiply(runtime, inward, 2, x, tokens)) return false;
        for (size_t at = 0; at < tokens * inner; at += inner)
            runtime->isa->gate(experts->activation, gate + at, up + at, (int)inner, gate + at);
        if (!multiply(runtime, &outward, 1, gate, tokens)) return false;

        float *y = x;
        for (size_t row = 0; row < rows; row++) {
            if (share[row * count] == 0) continue;
            runtime->isa->scale(y, share[row * count], op->size, y);
            runtime->isa->add(op->out + row * width, y, op->size, op->out + row * width);
            y += width;
        }
    }
    return true;
}

void run_row_gate(const Call *call) {
    const Op *op = call->op;
    for (size_t row = 0; row < (size_t)call->rows; row++)
        call->runtime->isa->scale(op->a + row * op->size, sigmoid(op->b[row]), op->size, op->out + row * op->size);
}
