/* The single-threaded kernels, which generic/ writes once and each file of isa/ compiles for its instruction set. */
#pragma once

#include "coarse.h"
#include "formats.h"

/* A few tokens wait on memory, and a core reads a third faster from four places at once than from one. */
enum { STREAMS = 4 };

/* The most tokens that pass a panel of weights while it is unpacked. */
enum { MAX_GROUP = 128 };

/* Up to MAX_GROUP tokens times some tiles of a matrix. */
typedef struct {
    const Matrix *matrix;
    const float *floats; /* [tokens][columns] */
    const Block *blocks; /* the same, quantised, team after team; NULL for exact arithmetic */
    float *out;          /* [tokens][rows] */
    int tokens, team, first_tile, stop_tile;
} Matmul;

enum { MAX_QUERIES = 96 };

/* Queries that read one KV head. */
typedef struct {
    const Attention *attention;
    const uint8_t *keys, *values;
    float *scratch; /* attention_floats() of them */
    int count;
    struct {
        const float *in;
        float *out;
        int first, stop;
    } queries[MAX_QUERIES];
} Heads;

static inline int padded_size(int size) { return divide_up(size, BLOCK) * BLOCK; }

/* Attention takes the cache in runs of entries, which stay in the first-level cache as floats. */
enum { MAX_RUN = 64, RUN_FLOATS = 4096 };

static inline int key_run(int head_size) { return least(MAX_RUN, divide_up(RUN_FLOATS, 4 * padded_size(head_size)) * 4); }

static inline size_t expanded_floats(int head_size) { return (size_t)(RUN_FLOATS + 4 * padded_size(head_size)); }

/* An odd number of cache lines, so that the queries' rows fall into different sets. */
static inline size_t score_floats(int held) { return (size_t)padded_size(held) + 16; }

static inline size_t attention_floats(int head_size, int held) {
    return expanded_floats(head_size) + MAX_QUERIES * ((size_t)padded_size(head_size) + score_floats(held));
}

/* Attention without a mask takes this many queries at a time, and passes them over runs of this many keys. */
enum { QUERY_BLOCK = 64, KEY_BLOCK = 60 };

/* Up to QUERY_BLOCK queries of one head, which all see all its keys. */
typedef struct {
    const float *queries;
    /* Floats as [key_count][head_size], or Blocks in teams: each key's, and each dimension's of the values. */
    const void *keys, *values;
    float *out;
    void *scratch; /* full_attention_bytes() */
    size_t stride; /* from query to query, and from result to result */
    int count, key_count, head_size;
    float scale;
} QueryBlock;

/* Enough in floats and in 8 bits. */
static inline size_t full_attention_bytes(int head_size, int keys) {
    return QUERY_BLOCK * ((2 * (size_t)padded_size(head_size) + KEY_BLOCK) * sizeof(float) + 2 * (size_t)padded_size(keys));
}

typedef struct {
    float decay, beta;
} Gates;

/* STRIP columns of one head's delta-rule matrix, and a step's tokens. */
typedef struct {
    float *matrix, *spare;         /* [head_size][STRIP] */
    const float *queries_and_keys; /* [tokens][query, key][head_size], normalised */
    const Gates *gates;            /* [tokens] */
    const float *values;
    float *out;
    float *keys, *updates, *decays;                 /* its share of the first record */
    size_t value_stride, out_stride, record_stride; /* from token to token */
    int tokens, head_size, recorded, tentative;
} Strip;

typedef struct {
    const char *name;
    void (*quantise)(Format weights, const float *x, int columns, Block *out, int stride);
    void (*multiply)(const Matmul *matmul);
    void (*dequantise)(const Matrix *matrix, int first, int stop, float *rows);
    void (*attend)(const Heads *heads);
    void (*encode)(Format format, int size, const float *x, uint8_t *entry);
    void (*decode)(Format format, int size, const uint8_t *entry, float *x);
    void (*norm)(const float *x, const float *gains, float epsilon, int size, float *out);
    void (*add)(const float *a, const float *b, int size, float *out);
    void (*scale)(const float *x, float factor, int size, float *out);
    void (*softcap)(const float *x, float limit, int size, float *out);
    void (*gate)(Activation activation, const float *gate, const float *x, int size, float *out);
    void (*rope)(const float *x, const float *turns, int pairs, int size, float *out);
    void (*convolve)(const float *const *inputs, const float *weights, int taps, size_t stride, int size, float *out);
    void (*delta_rule)(const Strip *strip);
    void (*coarsen)(const Shortlist *shortlist, int tile, void *scratch, uint8_t *out);
    void (*make_queries)(const Shortlist *shortlist, const float *hidden, int count, void *scratch, Query *queries);
    void (*bound_tiles)(const Shortlist *shortlist, const Query *queries, int count, int first, int stop);
    void (*attend_all)(const QueryBlock *block);
    void (*attend_all_int8)(const QueryBlock *block);
    void (*layer_norm)(const float *x, const float *gains, const float *biases, float epsilon, int size, float *out);
    void (*gelu)(const float *x, bool is_exact, int size, float *out);
    void (*clamp)(const float *x, float low, float high, int size, float *out);
} Isa;

/* Those that this processor runs, best first; NULL past the last. */
const Isa *usable_isa(int index);
