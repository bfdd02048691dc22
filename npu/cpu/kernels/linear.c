/* Matrix products, shared out by rows. A row's sum has one order, whatever the workers and the other tokens. */
#include "runtime.h"

typedef struct {
    const Isa *isa;
    const Matrix *matrices;
    const float *x;
    Block *blocks;
    int count, tokens, columns;
} Job;

static Block *group_blocks(const Job *job, int first_token) {
    return job->blocks ? job->blocks + (size_t)first_token * (size_t)(job->columns / BLOCK) : NULL;
}

static void quantise_groups(const void *context, int first, int stop, int worker) {
    const Job *job = context;
    for (int token = first * GROUP; token < least(stop * GROUP, job->tokens); token++) {
        int leader = token - token % GROUP;
        job->isa->quantise(job->x + (size_t)token * job->columns, job->columns, group_blocks(job, leader) + token % GROUP,
                           least(GROUP, job->tokens - leader));
    }
}

/* The tiles of all the matrices are numbered through. */
static void multiply_tiles(const void *context, int first, int stop, int worker) {
    const Job *job = context;
    for (const Matrix *matrix = job->matrices; stop > 0; matrix++) {
        int tiles = tile_count(matrix);
        for (int token = 0; first < tiles && token < job->tokens; token += GROUP) {
            job->isa->multiply(&(Product){
                .matrix = matrix,
                .floats = job->x + (size_t)token * job->columns,
                .blocks = group_blocks(job, token),
                .out = matrix->out + (size_t)token * matrix->rows,
                .tokens = least(GROUP, job->tokens - token),
                .first_tile = first > 0 ? first : 0,
                .stop_tile = least(stop, tiles),
            });
        }
        first -= tiles;
        stop -= tiles;
    }
}

bool multiply(Runtime *runtime, const Matrix *matrices, int count, const float *x, int tokens) {
    Job job = {runtime->isa, matrices, x, NULL, count, tokens, matrices->columns};
    int tiles = 0;
    bool is_quantised = false;
    for (int i = 0; i < count; i++) {
        tiles += tile_count(&matrices[i]);
        is_quantised |= !is_float(matrices[i].format);
    }
    if (is_quantised && !runtime->is_exact) {
        job.blocks = reserve(&runtime->blocks, (size_t)tokens * (size_t)(job.columns / BLOCK) * sizeof(Block));
        if (!job.blocks) return false;
        pool_share(runtime->pool, quantise_groups, &job, divide_up(tokens, GROUP), 1);
    }
    pool_share(runtime->pool, multiply_tiles, &job, tiles, tokens < GROUP ? STREAMS : 1);
    return true;
}
