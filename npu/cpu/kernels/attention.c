/* Writes the cache, and shares attention out by KV head and by the queries that read it. */
#include "runtime.h"

/* Deep in a context, batches shrink until their scores are about this many. */
enum { SCORE_FLOATS = 1 << 18, MIN_BATCH = 24 };

static size_t entry_offset(const Attention *attention, int kv_head, int64_t slot) {
    return ((size_t)kv_head * attention->capacity + (size_t)slot) * entry_bytes(attention->format, attention->head_size);
}

static void store_tokens(const void *context, int first, int stop, int worker) {
    const Call *call = context;
    const Attention *attention = call->op->detail;
    const Isa *isa = call->runtime->isa;
    for (int token = first; token < stop; token++) {
        for (int head = 0; head < attention->kv_heads; head++) {
            size_t from = ((size_t)token * attention->kv_heads + head) * attention->head_size;
            size_t to = entry_offset(attention, head, attention->window->slots[token]);
            isa->encode(attention->format, attention->head_size, call->op->a + from, attention->keys + to);
            isa->encode(attention->format, attention->head_size, call->op->b + from, attention->values + to);
        }
    }
}

void run_store(const Call *call) {
    pool_share(call->runtime->pool, store_tokens, call, call->rows, SHARED_FLOATS / (call->op->parts * call->op->size));
}

typedef struct {
    const Call *call;
    float *scratch;
    size_t scratch_floats;       /* of each worker */
    int queries, batch, batches; /* of each KV head */
} Job;

static void attend_batches(const void *context, int first, int stop, int worker) {
    const Job *job = context;
    const Op *op = job->call->op;
    const Attention *attention = op->detail;
    int sharing = attention->heads / attention->kv_heads;
    for (int index = first; index < stop; index++) {
        int kv_head = index / job->batches, leader = index % job->batches * job->batch;
        Heads heads = {
            .attention = attention,
            .keys = attention->keys + entry_offset(attention, kv_head, 0),
            .values = attention->values + entry_offset(attention, kv_head, 0),
            .scratch = job->scratch + worker * job->scratch_floats,
            .count = least(job->batch, job->queries - leader),
        };
        for (int i = 0; i < heads.count; i++) {
            int row = (leader + i) / sharing, head = kv_head * sharing + (leader + i) % sharing;
            int token = token_of(job->call, row);
            size_t at = ((size_t)row * attention->heads + head) * attention->head_size;
            heads.queries[i].in = op->a + at;
            heads.queries[i].out = op->out + at;
            heads.queries[i].first = (int)attention->window->first[token];
            heads.queries[i].stop = (int)attention->window->stop[token];
        }
        job->call->runtime->isa->attend(&heads);
    }
}

bool run_attention(const Call *call) {
    Runtime *runtime = call->runtime;
    const Attention *attention = call->op->detail;
    Job job = {.call = call, .queries = call->rows * (attention->heads / attention->kv_heads)};
    /* A batch decodes each entry once, so it is as large as still leaves every worker something to do. */
    int depth = (int)attention->window->stop[token_of(call, call->rows - 1)];
    int most = least(MAX_QUERIES, divide_up(SCORE_FLOATS, depth * MIN_BATCH) * MIN_BATCH);
    job.batch = least(most, divide_up(job.queries, divide_up(runtime->workers, attention->kv_heads)));
    job.batches = divide_up(job.queries, job.batch);
    job.scratch_floats = attention_floats(attention->head_size, attention->capacity);
    job.scratch = reserve(&runtime->attention, runtime->workers * job.scratch_floats * sizeof(float));
    if (!job.scratch) return false;
    pool_share(runtime->pool, attend_batches, &job, attention->kv_heads * job.batches, 1);
    return true;
}
