/* The library's whole interface. npu/cpu/abi.py mirrors it.
 *
 * Nothing here checks a size: Python has checked each one against the file or the array that it describes.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define EDGELLM_ABI 8
#define EXPORT __attribute__((visibility("default")))

typedef enum { Q4_0, Q5_0, Q5_1, Q8_0, Q4_K, Q5_K, Q6_K, IQ4_NL, IQ4_XS, F16, BF16, F32 } Format;
typedef enum { GELU, SILU, SIGMOID, IDENTITY } Activation;

typedef struct {
    const uint8_t *tiles; /* see formats.h */
    const float *bias;    /* or NULL */
    float *out;           /* [tokens][rows] */
    int32_t format, rows, columns;
} Matrix;

/* Each matrix is the first expert's, and the others follow it. */
typedef struct {
    Matrix gate, up, down;
    const float *scales, *selection_bias; /* each [count], or NULL */
    int32_t count, used, activation;
    int32_t is_sigmoid; /* else the shares are a softmax */
} Experts;

typedef struct {
    const float *weights; /* [taps][channels] */
    float *history;       /* [taps - 1][channels], oldest first, then a row for each record */
    int32_t taps, then_silu;
} Convolution;

/* A delta rule's matrix lies in strips of this many columns. No strip depends on another. */
enum { STRIP = 16 };

typedef struct {
    const float *decay_rates, *decay_bias; /* [value_heads] */
    float *matrices;                       /* [value_heads][strips][head_size][STRIP] */
    float *records;                        /* of tentative tokens; see recurrent.c */
    int32_t key_heads, value_heads, head_size;
} DeltaRule;

/* An output head with its coarse copy (see coarse.h), and what one step asks of it. */
typedef struct {
    Matrix head;
    const uint8_t *coarse;
    const float *mean, *balances;            /* [columns] */
    const float *spreads, *directions;       /* [DIRECTIONS], and [DIRECTIONS][columns] */
    const int64_t *ignored, *ignored_starts; /* each row's tokens that do not count among the top; [rows + 1] */
    const int64_t *searched;                 /* some runs of SEARCH_RUN tokens, rising; NULL for all */
    int64_t head_offset, tiles_read;         /* in `file`; so far */
    int32_t file, count, limit;              /* the top `count` of the tokens below `limit` are wanted */
    int32_t searched_count;
    float margin, logit_scale, softcap;      /* in deviations of an estimate's error; then as the forward pass has them */
} Shortlist;

/* What this step's tokens write and see, in all the layers of one window. */
typedef struct {
    const int64_t *slots;        /* [tokens] */
    const int64_t *order;        /* the held slots, by rising position */
    const int64_t *first, *stop; /* [tokens]: each one's range of `order` */
} Window;

typedef struct {
    uint8_t *keys, *values; /* [kv_heads][capacity] entries */
    const Window *window;
    int32_t format, capacity, heads, kv_heads, head_size;
    float scale, softcap; /* 0: no cap */
} Attention;

/* `a` has one row for each token, of `parts` vectors of `size` floats. */
typedef enum {
    OP_LINEAR,  /* detail: `number` matrices */
    OP_EXPERTS, /* b: the router's scores; detail: Experts */
    OP_NORM,    /* b: gains or NULL; factor: epsilon */
    OP_ADD,
    OP_SCALE,
    OP_SOFTCAP,
    OP_GATE,   /* activation `number` of a, times b */
    OP_PART,   /* vector `number` of each row */
    OP_ROPE,   /* b: [tokens][cos, sin][number] */
    OP_STORE,  /* a: keys; b: values; detail: Attention */
    OP_ATTEND, /* detail: Attention */
    OP_NARROW, /* the wanted rows */
    OP_ROW_GATE,   /* each row of a, times the sigmoid of b's one number for it */
    OP_CONVOLVE,   /* detail: Convolution */
    OP_DELTA_RULE, /* a: queries, keys and values; b: beta; c: alpha; factor: epsilon; detail: DeltaRule */
    OP_SHORTLIST,  /* the top logits, and others or minus infinity; detail: Shortlist */
    OP_LAYER_NORM, /* b: gains; c: biases; factor: epsilon */
    OP_GELU,       /* by the error function if `number`, else by tanh */
    OP_CLAMP,      /* b: the least and the most */
    OP_ATTEND_ALL, /* a: queries; b: keys; c: values; factor: scale; `number`: it may round to 8 bits. No mask */
} OpKind;

typedef struct {
    const float *a, *b, *c;
    float *out;
    const void *detail;
    int32_t kind, parts, size, number;
    int32_t is_narrow; /* it has rows for the wanted tokens alone */
    float factor;
} Op;

typedef struct {
    const int64_t *wanted;
    int32_t tokens, wanted_count;
    int32_t recorded, tentative; /* records before the step, and after: its last tokens, or all of both */
} Step;

typedef struct Runtime Runtime;

EXPORT int edgellm_abi(void);

/* The instruction sets that this processor runs, best first; NULL past the last. */
EXPORT const char *edgellm_isa_name(int index);

/* One worker for each entry of `cpus`, pinned there. The first is whichever thread calls `edgellm_run`.
 * `is_exact` keeps activations in floats. Returns NULL if threads or memory run out. */
EXPORT Runtime *edgellm_open(int isa, const int32_t *cpus, int workers, bool is_exact);
EXPORT void edgellm_close(Runtime *runtime);

/* The other workers sleep. Returns how many now work. */
EXPORT int edgellm_use_workers(Runtime *runtime, int workers);

/* Returns false if memory runs out. */
EXPORT bool edgellm_run(Runtime *runtime, const Op *ops, int count, const Step *step);

/* Rows `first` to `stop` of a matrix, as floats. */
EXPORT void edgellm_dequantise(Runtime *runtime, const Matrix *matrix, int first, int stop, float *rows);

/* Applies the first `count` records to the matrices. */
EXPORT void edgellm_fold(Runtime *runtime, const DeltaRule *rule, int count);

/* Makes the coarse tiles `first` to `stop` of the head. Returns false if memory runs out. */
EXPORT bool edgellm_coarsen(Runtime *runtime, const Shortlist *shortlist, int first, int stop, uint8_t *out);

/* Between `count` vectors of `size` floats and as many cache entries. */
EXPORT void edgellm_encode(Runtime *runtime, int format, int size, int count, const float *vectors, uint8_t *entries);
EXPORT void edgellm_decode(Runtime *runtime, int format, int size, int count, const uint8_t *entries, float *vectors);
