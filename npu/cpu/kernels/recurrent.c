/* Shares out the short convolution and the gated delta rule, and keeps their state.
 *
 * A tentative token leaves a record in place of changing the state, and the next step folds in those that were kept. */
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
    int past = convolution->taps - 1, held = past + call->step->recorded;
    for (int index = first; index < stop; index++) {
        int token = index / piece_count(op), at = index % piece_count(op) * PIECE, size = least(PIECE, op->size - at);
        const float *inputs[MAX_TAPS];
        for (int tap = 0, row = token - past; tap <= past; tap++, row++)
            inputs[tap] = (row < 0 ? convolution->history + (held + row) * channels : op->a + row * channels) + at;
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
    int held = convolution->taps - 1 + call->step->recorded, wanted = convolution->taps - 1 + call->step->tentative;
    int fresh = least(wanted, call->rows), kept = wanted - fresh;
    if (kept < held) memmove(convolution->history, convolution->history + (held - kept) * channels, kept * row_bytes);
    memcpy(convolution->history + kept * channels, op->a + (call->rows - fresh) * channels, fresh * row_bytes);
}

typedef struct {
    const Call *call;
    float *queries_and_keys; /* [key_heads][tokens][query, key][head_size] */
    Gates *gates;            /* [value_heads][tokens] */
    float *spares;           /* a strip for each worker */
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

/* A record has a token's keys, then its updates, then its decays. */
static size_t record_floats(const DeltaRule *rule) {
    return (size_t)(rule->key_heads + rule->value_heads) * rule->head_size + divide_up(rule->value_heads, STRIP) * STRIP;
}

/* Without the step's tokens. */
static Strip strip_at(const DeltaRule *rule, size_t column, int recorded) {
    size_t size = (size_t)rule->head_size, head = column / size;
    return (Strip){
        .matrix = rule->matrices + column * size,
        .keys = rule->records + head % rule->key_heads * size,
        .updates = rule->records + rule->key_heads * size + column,
        .decays = rule->records + (rule->key_heads + rule->value_heads) * size + head,
        .record_stride = record_floats(rule),
        .recorded = recorded,
        .head_size = (int)size,
    };
}

static void update_strips(const void *context, int first, int stop, int worker) {
    const Job *job = context;
    const Op *op = job->call->op;
    const DeltaRule *rule = op->detail;
    size_t size = (size_t)rule->head_size, tokens = (size_t)job->call->rows;
    for (size_t column = (size_t)first * STRIP; column < (size_t)stop * STRIP; column += STRIP) {
        size_t head = column / size;
        Strip strip = strip_at(rule, column, job->call->step->recorded);
        strip.spare = job->spares + worker * size * STRIP;
        strip.queries_and_keys = job->queries_and_keys + head % rule->key_heads * tokens * 2 * size;
        strip.gates = job->gates + head * tokens;
        strip.values = op->a + 2 * rule->key_heads * size + column, strip.value_stride = (size_t)op->size;
        strip.out = op->out + column, strip.out_stride = rule->value_heads * size;
        strip.tokens = (int)tokens, strip.tentative = job->call->step->tentative;
        job->call->runtime->isa->delta_rule(&strip);
    }
}

/* Only now, since every strip has read the earlier records' keys and decays. */
static void finish_records(const Job *job) {
    const DeltaRule *rule = job->call->op->detail;
    size_t size = (size_t)rule->head_size, tokens = (size_t)job->call->rows;
    int certain = job->call->rows - job->call->step->tentative;
    for (int token = certain > 0 ? certain : 0; token < job->call->rows; token++) {
        float *record = rule->records + (token - certain) * record_floats(rule);
        for (int head = 0; head < rule->key_heads; head++)
            memcpy(record + head * size, job->queries_and_keys + ((head * tokens + token) * 2 + 1) * size, size * sizeof(float));
        for (int head = 0; head < rule->value_heads; head++)
            record[(rule->key_heads + rule->value_heads) * size + head] = job->gates[head * tokens + token].decay;
    }
}

bool run_delta_rule(const Call *call) {
    Runtime *runtime = call->runtime;
    const DeltaRule *rule = call->op->detail;
    size_t spares = (size_t)runtime->workers * rule->head_size * STRIP;
    size_t floats = (size_t)call->rows * 2 * rule->key_heads * rule->head_size;
    size_t gates = (size_t)call->rows * rule->value_heads;
    Job job = {call, .spares = reserve(&runtime->recurrent, (spares + floats) * sizeof(float) + gates * sizeof(Gates))};
    if (!job.spares) return false;
    job.queries_and_keys = job.spares + spares;
    job.gates = (Gates *)(job.queries_and_keys + floats);
    int strips = rule->head_size / STRIP; /* of a head, which share its queries and keys */
    pool_share(runtime->pool, prepare_tokens, &job, call->rows, SHARED_FLOATS / call->op->size);
    pool_share(runtime->pool, update_strips, &job, rule->value_heads * strips, strips);
    finish_records(&job);
    return true;
}

void edgellm_fold(Runtime *runtime, const DeltaRule *rule, int count) {
    for (size_t column = 0; column < (size_t)rule->value_heads * rule->head_size; column += STRIP) {
        Strip strip = strip_at(rule, column, count);
        runtime->isa->delta_rule(&strip);
    }
}
