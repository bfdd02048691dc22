/* The entry points. */
#include "runtime.h"

#include <stdlib.h>

enum { ALIGNMENT = 64 };

int edgellm_abi(void) { return EDGELLM_ABI; }

const char *edgellm_isa_name(int index) { return usable_isa(index) ? usable_isa(index)->name : NULL; }

Runtime *edgellm_open(int isa, const int32_t *cpus, int workers, bool is_exact) {
    Runtime *runtime = malloc(sizeof *runtime);
    if (!runtime) return NULL;
    *runtime = (Runtime){.isa = usable_isa(isa), .pool = pool_open(cpus, workers), .workers = workers, .is_exact = is_exact};
    if (runtime->pool) return runtime;
    free(runtime);
    return NULL;
}

void edgellm_close(Runtime *runtime) {
    pool_close(runtime->pool);
    free(runtime->blocks.memory);
    free(runtime->attention.memory);
    free(runtime->experts.memory);
    free(runtime->recurrent.memory);
    free(runtime->shortlist.memory);
    free(runtime);
}

int edgellm_use_workers(Runtime *runtime, int workers) { return pool_use(runtime->pool, workers); }

static bool run_op(const Call *call) {
    const Op *op = call->op;
    switch ((OpKind)op->kind) {
    case OP_LINEAR: return multiply(call->runtime, op->detail, op->number, op->a, call->rows);
    case OP_EXPERTS: return run_experts(call);
    case OP_ATTEND: return run_attention(call);
    case OP_ATTEND_ALL: return run_full_attention(call);
    case OP_DELTA_RULE: return run_delta_rule(call);
    case OP_SHORTLIST: return run_shortlist(call);
    case OP_CONVOLVE: run_convolution(call); break;
    case OP_ROW_GATE: run_row_gate(call); break;
    case OP_STORE: run_store(call); break;
    case OP_NORM:
    case OP_LAYER_NORM:
    case OP_ROPE: run_vectorwise(call); break;
    case OP_ADD:
    case OP_SCALE:
    case OP_SOFTCAP:
    case OP_GELU:
    case OP_CLAMP:
    case OP_GATE: run_elementwise(call); break;
    case OP_PART:
    case OP_NARROW: run_copy(call); break;
    }
    return true;
}

bool edgellm_run(Runtime *runtime, const Op *ops, int count, const Step *step) {
    bool is_well = true;
    pool_enter(runtime->pool);
    for (const Op *op = ops; is_well && op < ops + count; op++) {
        Call call = {runtime, op, step, op->is_narrow ? step->wanted_count : step->tokens};
        if (call.rows > 0) is_well = run_op(&call);
    }
    pool_leave(runtime->pool);
    return is_well;
}

void edgellm_dequantise(Runtime *runtime, const Matrix *matrix, int first, int stop, float *rows) {
    runtime->isa->dequantise(matrix, first, stop, rows);
}

void edgellm_encode(Runtime *runtime, int format, int size, int count, const float *vectors, uint8_t *entries) {
    for (int i = 0; i < count; i++, vectors += size, entries += entry_bytes(format, size))
        runtime->isa->encode(format, size, vectors, entries);
}

void edgellm_decode(Runtime *runtime, int format, int size, int count, const uint8_t *entries, float *vectors) {
    for (int i = 0; i < count; i++, vectors += size, entries += entry_bytes(format, size))
        runtime->isa->decode(format, size, entries, vectors);
}

void *reserve(Scratch *scratch, size_t bytes) {
    if (bytes > scratch->bytes) {
        free(scratch->memory);
        bytes = (bytes + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
        scratch->memory = aligned_alloc(ALIGNMENT, bytes);
        scratch->bytes = scratch->memory ? bytes : 0;
    }
    return scratch->memory;
}
