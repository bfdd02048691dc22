/* What the operations share. */
#pragma once

#include "isa.h"
#include "pool.h"

typedef struct {
    void *memory;
    size_t bytes;
} Scratch;

typedef struct Accelerator Accelerator;

struct Runtime {
    const Isa *isa;
    Pool *pool;
    Accelerator *accelerator; /* or NULL */
    int workers;
    bool is_exact;
    Scratch blocks, attention, experts, recurrent, shortlist;
};

/* The operation that is running. */
typedef struct {
    Runtime *runtime;
    const Op *op;
    const Step *step;
    int rows;
} Call;

/* The least work, in floats, that is worth handing to another core. */
enum { SHARED_FLOATS = 8192 };

/* At least `bytes`, with no contents kept; NULL if memory runs out. */
void *reserve(Scratch *scratch, size_t bytes);

/* Which of the step's tokens a row belongs to. */
static inline int token_of(const Call *call, int row) { return call->op->is_narrow ? (int)call->step->wanted[row] : row; }

/* Whether an accelerator has done it. */
bool multiply_elsewhere(Runtime *runtime, const Matrix *matrices, int count, const float *x, int tokens);

/* Those that return false have run out of memory. */
bool multiply(Runtime *runtime, const Matrix *matrices, int count, const float *x, int tokens);
bool run_experts(const Call *call);
bool run_attention(const Call *call);
bool run_full_attention(const Call *call);
bool run_delta_rule(const Call *call);
bool run_shortlist(const Call *call);
void run_convolution(const Call *call);
void run_row_gate(const Call *call);
void run_store(const Call *call);
void run_vectorwise(const Call *call);
void run_elementwise(const Call *call);
void run_copy(const Call *call);
