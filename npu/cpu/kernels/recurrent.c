/* Shares out the short convolution and the gated delta rule, and keeps their state. */
#include <math.h>
#include <string.h>

#include "runtime.h"

enum { MAX_TAPS = 16, PIECE = 1024 /* channels */ };

static int piece_count(const Op *op) { return divide_up(op->size, PIECE); }

static void convolve_pieces(const void *context, int first, int stop, int worker) {
    const Call *call = context;
    const Op *op = call->op;
    const Convolution *convolution = op->detail;
    const Isa *isa = call->runtime->isa;
    size_t channels = (size_t)op->size;
    int past = convolution->taps - 1;
    for (int index = first; index < stop; index++) {
        int token = index / piece_count(op), at = index % piece_count(op) * PIECE, size = least(PIECE, op->size - at);
        const float *inputs[MAX_TAPS];
        for (int tap = 0, row = token - past; tap <= past; tap++, row++)
            inputs[tap] = (row < 0 ? convolution->history + (past + row) * channels : op->a + row * channels) + at;
        float *out = op->out + token * channels + at;
        isa->convolve(inputs, convolution->weights + at, convolution->taps, channels, size, out);
        if (convolution->then_silu) isa->gate(SIGMOID, out, out, size, out);
    }
}

void run_convolution(const Call *call) {
    const Op *op = call->op;
    const Convolution *convolution = op->detail;
    pool_share(call->runtime->pool, convolve_pieces, call, call->rows * piece_count(op), SHARED_FLOATS / PIECE);
    /* A step shorter than the history keeps the history's newest rows. */
    size_t channels = (size_t)op->size, row_bytes = channels * sizeof(float);
    int past = convolution->taps - 1, fresh = least(past, call->rows), kept = past - fresh;
    memmove(convolution->history, convolution->history + fresh * channels, kept * row_bytes);
    memcpy(convolution->history + kept * channels, op->a + (call->rows - fresh) * channels, fresh * row_bytes);
}

typedef struct {
    const Call *call;
    float *queries_and_keys; /* [key_heads][tokens][query, key][head_size] */
    Gates *gates;            /* [value_heads][tokens] */
} Job;

static float softplus(float x) { return x > 20 ? x : log1pf(expf(x)); }

/* Normalises the queries and keys, and works out the gates. */
static void prepare_tokens(const void *context, int first, int stop, int worker) {
    const Job *job = context;
    const Op *op = job->call->op;
    const DeltaRule *rule = op->detail;
    const Isa *isa = job->call->runtime->isa;
    size_t size = (size_t)rule->head_size, tokens = (size_t)job->call->rows;
    float root = sqrtf((float)size);
    for (int token = first; token < stop; token++) {
        for (int vector = 0; vector < 2 * rule->key_heads; vector++) {
            int head = vector % rule->key_heads, is_key = vector / rule->key_heads;
            float *out = job->queries_and_keys + ((head * tokens + token) * 2 + is_key) * size;
            /* An RMS norm leaves a length of `root`. A key needs 1, and a query 1 / root. */
            isa->norm(op->a + (size_t)token * op->size + vector * size, NULL, op->factor / (float)size, (int)size, out);
            isa->scale(out, is_key ? 1 / root : 1 / (float)size, (int)size, out);
        }
        for (int head = 0; head < rule->value_heads; head++) {
            size_t at = (size_t)token * rule->value_heads + head;
            job->gates[head * tokens + token] = (Gates){
                .decay = expf(rule->decay_rates[head] * softplus(op->c[at] + rule->decay_bias[head])),
                .beta = 1 / (1 + expf(-op->b[at])),
            };
        }
    }
}

static void update_strips(const void *context, int first, int stop, int worker) {
    const Job *job = context;
    const Op *op = job->call->op;
    const DeltaRule *rule = op->detail;
    size_t size = (size_t)rule->head_size, tokens = (size_t)job->call->rows;
    for (size_t column = (size_t)first * STRIP; column < (size_t)stop * STRIP; column += STRIP) {
        size_t head = column / size;
        job->call->runtime->isa->delta_rule(&(Strip){
            .matrix = rule->matrices + column * size,
            .queries_and_keys = job->queries_and_keys + head % rule->key_heads * tokens * 2 * size,
            .gates = job->gates + head * tokens,
            .values = op->a + 2 * rule->key_heads * size + column,
            .out = op->out + column,
            .value_stride = (size_t)op->size,
            .out_stride = rule->value_heads * size,
            .tokens = (int)tokens,
            .head_size = (int)size,
        });
    }
}

bool run_delta_rule(const Call *call) {
    Runtime *runtime = call->runtime;
    const DeltaRule *rule = call->op->detail;
    size_t floats = (size_t)call->rows * 2 * rule->key_heads * rule->head_size;
    size_t gates = (size_t)call->rows * rule->value_heads;
    Job job = {call, reserve(&runtime->recurrent, floats * sizeof(float) + gates * sizeof(Gates)), NULL};
    if (!job.queries_and_keys) return false;
    job.gates = (Gates *)(job.queries_and_keys + floats);
    int strips = rule->head_size / STRIP; /* of a head, which share its queries and keys */
    pool_share(runtime->pool, prepare_tokens, &job, call->rows, SHARED_FLOATS / call->op->size);
    pool_share(runtime->pool, update_strips, &job, rule->value_heads * strips, strips);
    return true;
}
