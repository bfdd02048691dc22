/* Attention without a mask or a cache, shared out by head and by blocks of queries. */
#include <string.h>

#include "runtime.h"

enum { MAX_ROUNDED_SIZE = 256 }; /* of a head; a larger one stays in floats */

typedef struct {
    const Call *call;
    uint8_t *keys, *values, *scratch;
    size_t head_bytes;    /* of one head's keys, or of its values */
    size_t scratch_bytes; /* of each worker */
    int blocks;           /* of each head's queries */
    bool is_rounded;
} Job;

/* Side by side, a head's rows fall into different sets of the cache. */
static void gather_heads(const void *context, int first, int stop, int worker) {
    const Job *job = context;
    const Op *op = job->call->op;
    size_t bytes = (size_t)op->size * sizeof(float);
    for (size_t row = 0; row < (size_t)job->call->rows; row++) {
        for (int head = first; head < stop; head++) {
            size_t from = (row * op->parts + head) * op->size, to = head * job->head_bytes + row * bytes;
            memcpy(job->keys + to, op->b + from, bytes);
            memcpy(job->values + to, op->c + from, bytes);
        }
    }
}

/* The keys lose their mean first. That changes no share, and it is often most of a key's size. */
static void round_heads(const void *context, int first, int stop, int worker) {
    const Job *job = context;
    const Op *op = job->call->op;
    const Isa *isa = job->call->runtime->isa;
    int rows = job->call->rows, size = op->size, size_blocks = divide_up(size, BLOCK), key_blocks = divide_up(rows, BLOCK);
    size_t stride = (size_t)op->parts * size;
    for (int head = first; head < stop; head++) {
        const float *keys = op->b + head * size, *values = op->c + head * size;
        Block *rounded_keys = (Block *)(job->keys + head * job->head_bytes);
        Block *rounded_values = (Block *)(job->values + head * job->head_bytes);
        float offsets[MAX_ROUNDED_SIZE] = {0}, key[MAX_ROUNDED_SIZE] = {0}, columns[MAX_ROUNDED_SIZE][BLOCK] = {{0}};
        for (int row = 0; row < rows; row++) isa->add(offsets, keys + row * stride, size, offsets);
        isa->scale(offsets, -1 / (float)rows, size, offsets);
        for (int row = 0; row < key_blocks * BLOCK; row++) {
            size_t at = least(row, rows - 1) * stride; /* the last fills the last block, and gets no share there */
            isa->add(keys + at, offsets, size, key);
            isa->quantise(Q8_0, key, size_blocks * BLOCK, rounded_keys + (row - row % TEAM) * size_blocks + row % TEAM, TEAM);
            for (int i = 0; i < size; i++) columns[i][row % BLOCK] = values[at + i];
            for (int i = 0; row % BLOCK == BLOCK - 1 && i < size; i += TEAM)
                isa->quantise(Q8_0, columns[i], TEAM * BLOCK, rounded_values + i * key_blocks + row / BLOCK * TEAM, 1);
        }
    }
}

static void attend_blocks(const void *context, int first, int stop, int worker) {
    const Job *job = context;
    const Op *op = job->call->op;
    const Isa *isa = job->call->runtime->isa;
    size_t stride = (size_t)op->parts * op->size;
    for (int index = first; index < stop; index++) {
        int head = index / job->blocks, leader = index % job->blocks * QUERY_BLOCK;
        size_t at = leader * stride + (size_t)head * op->size;
        (job->is_rounded ? isa->attend_all_int8 : isa->attend_all)(&(QueryBlock){
            .queries = op->a + at,
            .keys = job->keys + head * job->head_bytes,
            .values = job->values + head * job->head_bytes,
            .out = op->out + at,
            .scratch = job->scratch + worker * job->scratch_bytes,
            .stride = stride,
            .count = least(QUERY_BLOCK, job->call->rows - leader),
            .key_count = job->call->rows,
            .head_size = op->size,
            .scale = op->factor,
        });
    }
}

bool run_full_attention(const Call *call) {
    Runtime *runtime = call->runtime;
    const Op *op = call->op;
    Job job = {call, .blocks = divide_up(call->rows, QUERY_BLOCK), .scratch_bytes = full_attention_bytes(op->size, call->rows)};
    job.is_rounded = op->number && !runtime->is_exact && op->size <= MAX_ROUNDED_SIZE;
    job.head_bytes = job.is_rounded ? (size_t)padded_size(call->rows) * divide_up(op->size, BLOCK) * sizeof(Block)
                                    : (size_t)call->rows * op->size * sizeof(float);
    job.scratch = reserve(&runtime->attention, runtime->workers * job.scratch_bytes + 2 * op->parts * job.head_bytes);
    if (!job.scratch) return false;
    job.keys = job.scratch + runtime->workers * job.scratch_bytes;
    job.values = job.keys + op->parts * job.head_bytes;
    pool_share(runtime->pool, job.is_rounded ? round_heads : gather_heads, &job, op->parts, 1);
    pool_share(runtime->pool, attend_blocks, &job, op->parts * job.blocks, 1);
    return true;
}
