/* The host's work around the fp16 graphs. npu/rknn/graphs.py says why they are scaled; accelerator.py there mirrors this. */
#include <math.h>
#include <stdatomic.h>

#include "../accelerator.h"
#include "quads.h"

enum { NORM_LIMIT = 128, GRAPH_TOKENS = 128, STRIP_ROWS = 16 };
enum { MOST_SINGLE_CALLS = 2 }; /* for more tokens than this, a padded call is quicker */

/* Some rows of a layer's matrices, taken as one above the other. */
typedef struct {
    int32_t number, start, stop;
    float factor; /* its weights were multiplied by this */
} Graph;

typedef struct {
    const float *(*run)(int number, int tokens); /* gives [rows][tokens], or NULL */
    float *input;                                /* [GRAPH_TOKENS][columns] */
    const Graph *graphs;
    int32_t count;
} GraphLayer;

/* For `Offload.multiply`. It also fails on a result that is not finite. */
EXPORT bool edgellm_graphs_multiply(void *layer, const Handover *matmul);

typedef struct {
    const GraphLayer *layer;
    const Handover *matmul;
    float *inverses; /* of each token's factor */
    int first_token, tokens, size;
} Batch;

/* The rows that a graph has of one matrix. */
typedef struct {
    const Batch *batch;
    const float *results, *bias;
    float *out;
    atomic_bool *is_spoilt;
    float inverse;
    int rows, stride;
} Span;

static double length_of(const float *x, int size) {
    double squares[8] = {0}, total = 0;
    int at = 0;
    for (; at + 8 <= size; at += 8)
        for (int i = 0; i < 8; i++) squares[i] += (double)x[at + i] * x[at + i];
    for (; at < size; at++) total += (double)x[at] * x[at];
    for (int i = 0; i < 8; i++) total += squares[i];
    return sqrt(total);
}

static void fit_tokens(const void *context, int first, int stop, int worker) {
    const Batch *batch = context;
    int width = batch->matmul->matrices->columns;
    for (int token = first; token < stop; token++) {
        const float *x = batch->matmul->x + (size_t)(batch->first_token + token) * width;
        float *input = batch->layer->input + (size_t)token * width;
        double length = token < batch->tokens ? length_of(x, width) : NAN;
        if (isfinite(length)) {
            int exponent;
            frexp(fmax(length, 1e-30), &exponent);
            batch->inverses[token] = ldexpf(1.0f / NORM_LIMIT, exponent);
            batch->matmul->runtime->isa->scale(x, ldexpf(NORM_LIMIT, -exponent), width, input);
        } else { /* padding, or a fault of the model that must not be taken for one of the NPU */
            batch->inverses[token] = NAN;
            memset(input, 0, (size_t)width * sizeof(float));
        }
    }
}

/* Transposes strips of rows, each of which fills a cache line of every token. */
static void unscale_strips(const void *context, int first, int stop, int worker) {
    const Span span = *(const Span *)context;
    const float *inverses = span.batch->inverses;
    int size = span.batch->size, tokens = span.batch->tokens;
    Quad zeros = {0}; /* or NaN, once a result is not finite */
    for (int top = first * STRIP_ROWS; top < stop * STRIP_ROWS; top += STRIP_ROWS) {
        int rows = least(STRIP_ROWS, span.rows - top), token = 0;
        for (; rows == STRIP_ROWS && token + 4 <= tokens; token += 4) {
            for (int row = top; row < top + STRIP_ROWS; row += 4) {
                Quad q[4], bias = span.bias ? load_quad(span.bias + row) : (Quad){0};
                for (int i = 0; i < 4; i++) q[i] = load_quad(span.results + (size_t)(row + i) * size + token);
                zeros += (q[0] + q[1] + q[2] + q[3]) * 0;
                transpose(q);
                for (int i = 0; i < 4; i++)
                    store_quad(span.out + (size_t)(token + i) * span.stride + row, q[i] * span.inverse * inverses[token + i] + bias);
            }
        }
        for (; token < tokens; token++) {
            for (int row = top; row < top + rows; row++) {
                float y = span.results[(size_t)row * size + token];
                zeros[0] += y * 0;
                span.out[(size_t)token * span.stride + row] = y * span.inverse * inverses[token] + (span.bias ? span.bias[row] : 0);
            }
        }
    }
    if (isnan(zeros[0] + zeros[1] + zeros[2] + zeros[3])) atomic_store(span.is_spoilt, true);
}

static bool run_graph(const Batch *batch, const Graph *graph) {
    const Handover *matmul = batch->matmul;
    int64_t start = monotonic_nanoseconds();
    const float *results = batch->layer->run(graph->number, batch->size);
    matmul->runtime->accelerator->device_nanoseconds += monotonic_nanoseconds() - start;
    if (!results) return false;
    atomic_bool is_spoilt = false;
    int top = 0;
    for (const Matrix *matrix = matmul->matrices; matrix < matmul->matrices + matmul->count; top += matrix++->rows) {
        int first = top > graph->start ? top : graph->start, stop = least(top + matrix->rows, graph->stop);
        if (first >= stop) continue;
        Span span = {
            .batch = batch,
            .results = results + (size_t)(first - graph->start) * batch->size,
            .bias = matrix->bias ? matrix->bias + (first - top) : NULL,
            .out = matrix->out + (size_t)batch->first_token * matrix->rows + (first - top),
            .is_spoilt = &is_spoilt,
            .inverse = 1 / graph->factor,
            .rows = stop - first,
            .stride = matrix->rows,
        };
        int grain = SHARED_FLOATS / (STRIP_ROWS * batch->tokens);
        pool_share(matmul->runtime->pool, unscale_strips, &span, divide_up(span.rows, STRIP_ROWS), grain);
    }
    return !atomic_load(&is_spoilt);
}

bool edgellm_graphs_multiply(void *context, const Handover *matmul) {
    const GraphLayer *layer = context;
    float inverses[GRAPH_TOKENS];
    int size = matmul->tokens <= MOST_SINGLE_CALLS ? 1 : GRAPH_TOKENS;
    for (int first = 0; first < matmul->tokens; first += size) {
        Batch batch = {layer, matmul, inverses, first, least(size, matmul->tokens - first), size};
        pool_share(matmul->runtime->pool, fit_tokens, &batch, size, SHARED_FLOATS / matmul->matrices->columns);
        for (int i = 0; i < layer->count; i++)
            if (!run_graph(&batch, &layer->graphs[i])) return false;
    }
    return true;
}
