/* One int8 matmul: round the tokens into A, run the cores together, check C, and scale it into floats. */
#include "int8.h"
#include "quads.h"

/* The codes of this many tokens fill a cache line of A, and their results one of C. */
enum { LINE_TOKENS = 4 };

/* C is scaled in strips of rows. A strip is contiguous, so the next one can be fetched in order meanwhile. */
enum { STRIP_ROWS = 64 };

/* Tokens that fit one of the layer's contexts. */
typedef struct {
    const Int8Layer *layer;
    const Handover *matmul;
    int first_token, tokens, index, size;
} Batch;

static void round_tokens(const void *context, int first, int stop, int worker) {
    const Batch *batch = context;
    int width = batch->matmul->matrices->columns;
    int8_t codes[LINE_TOKENS][MAX_PART];
    for (int leader = first * LINE_TOKENS; leader < stop * LINE_TOKENS; leader += LINE_TOKENS) {
        int tokens = least(LINE_TOKENS, batch->tokens - leader);
        const float *x = batch->matmul->x + (size_t)(batch->first_token + leader) * width;
        for (const Part *part = batch->layer->parts; part < batch->layer->parts + batch->layer->part_count; part++) {
            for (int token = 0; token < tokens; token++)
                part->token_scales[leader + token] = rotate_and_round(part, x + (size_t)token * width, width, codes[token]);
            int8_t *a = (int8_t *)part->a[batch->index].data + a_index(batch->size, leader, 0);
            for (int column = 0, columns = part->columns; column < columns; column += A_TILE, a += batch->size * A_TILE)
                for (int token = 0; token < tokens; token++) memcpy(a + token * A_TILE, codes[token] + column, A_TILE);
        }
    }
}

int run_piece(const Npu *npu, const Piece *piece, int batch) {
    int status = npu->run(piece->contexts[batch]);
    return status ? status : npu->sync(piece->c[batch].owner, piece->c[batch].memory, FROM_DEVICE);
}

/* A run blocks, so each core needs a worker. */
static void run_cores(const void *context, int first, int stop, int worker) {
    const Batch *batch = context;
    const Int8Layer *layer = batch->layer;
    for (const Part *part = layer->parts; part < layer->parts + layer->part_count; part++) {
        for (const Piece *piece = part->pieces; piece < part->pieces + layer->piece_count; piece++) {
            int32_t *status = &layer->npu->statuses[piece->core];
            if (piece->core >= first && piece->core < stop && !*status) *status = run_piece(layer->npu, piece, batch->index);
        }
    }
}

/* A token's results must add up to its product with the sum of the rows. That shows zeros, noise and stale results. */
static bool has_right_sum(const Batch *batch, const Part *part, const Piece *piece, int token) {
    const int8_t *a = (const int8_t *)part->a[batch->index].data + a_index(batch->size, token, 0);
    const int32_t *c = (const int32_t *)piece->c[batch->index].data + c_index(batch->size, token, 0);
    uint32_t difference = 0;
    for (int column = 0; column < part->columns; column += A_TILE, a += batch->size * A_TILE)
        for (int i = 0; i < A_TILE; i++) difference += (uint32_t)(a[i] * piece->column_sums[column + i]);
    for (int row = 0; row < piece->rows; row += C_TILE, c += batch->size * C_TILE)
        for (int i = 0; i < C_TILE; i++) difference -= (uint32_t)c[i];
    return difference == 0;
}

/* Each call checks another token. */
static bool check_sums(const Batch *batch) {
    const Int8Layer *layer = batch->layer;
    int token = batch->tokens - 1 - (int)(layer->calls % (uint32_t)batch->tokens);
    for (const Part *part = layer->parts; part < layer->parts + layer->part_count; part++) {
        for (const Piece *piece = part->pieces; piece < part->pieces + layer->piece_count; piece++) {
            int32_t *status = &layer->npu->statuses[piece->core];
            if (!*status && !has_right_sum(batch, part, piece, token)) *status = WRONG_RESULT;
            if (*status) return false;
        }
    }
    return true;
}

/* The rows that a piece has of one matrix, for a few tokens. */
typedef struct {
    const int32_t *c, *coming;
    const float *row_scales, *token_scales;
    const float *base; /* what is added: the bias, the earlier parts' sum, or NULL */
    float *out;
    size_t c_stride, base_stride, out_stride;
    int rows;
} Span;

static inline __attribute__((always_inline)) void scale_span(Span span, int tokens) {
    float token_scales[LINE_TOKENS];
    for (int token = 0; token < tokens; token++) token_scales[token] = span.token_scales[token];
    int row = 0;
    for (; row + C_TILE <= span.rows; row += C_TILE, span.c += span.c_stride) {
        __builtin_prefetch(span.coming + row * LINE_TOKENS, 0, 2);
        Quad scales = load_quad(span.row_scales + row);
        for (int token = 0; token < tokens; token++) {
            Quad y = load_integers(span.c + token * C_TILE) * scales * token_scales[token];
            if (span.base) y += load_quad(span.base + token * span.base_stride + row);
            store_quad(span.out + token * span.out_stride + row, y);
        }
    }
    for (; row < span.rows; row++) {
        for (int token = 0; token < tokens; token++) {
            float y = (float)span.c[token * C_TILE + row % C_TILE] * span.row_scales[row] * token_scales[token];
            span.out[token * span.out_stride + row] = span.base ? y + span.base[token * span.base_stride + row] : y;
        }
    }
}

static void scale_strip(const Batch *batch, const Part *part, const Piece *piece, int strip, int leader) {
    const Handover *matmul = batch->matmul;
    const int32_t *c = piece->c[batch->index].data;
    int from = strip > piece->first_row ? strip : piece->first_row;
    int top = 0, tokens = least(LINE_TOKENS, batch->tokens - leader);
    for (const Matrix *matrix = matmul->matrices; matrix < matmul->matrices + matmul->count; top += padded_rows(matrix++)) {
        int first = top > from ? top : from;
        int stop = least(top + matrix->rows, least(strip + STRIP_ROWS, piece->first_row + piece->rows));
        if (first >= stop) continue;
        Span span = {
            .c = c + c_index(batch->size, leader, first - piece->first_row),
            .coming = c + c_index(batch->size, 0, strip + STRIP_ROWS - piece->first_row) + leader * STRIP_ROWS,
            .row_scales = part->row_scales + first,
            .token_scales = part->token_scales + leader,
            .base = matrix->bias ? matrix->bias + (first - top) : NULL,
            .out = matrix->out + (size_t)(batch->first_token + leader) * matrix->rows + (first - top),
            .c_stride = (size_t)batch->size * C_TILE,
            .out_stride = (size_t)matrix->rows,
            .rows = stop - first,
        };
        if (part != batch->layer->parts) span.base = span.out, span.base_stride = span.out_stride;
        if (tokens == LINE_TOKENS)
            scale_span(span, LINE_TOKENS); /* unrolled */
        else
            scale_span(span, tokens);
    }
}

static void scale_results(const void *context, int first, int stop, int worker) {
    const Batch *batch = context;
    const Int8Layer *layer = batch->layer;
    for (int strip = first * STRIP_ROWS; strip < stop * STRIP_ROWS; strip += STRIP_ROWS) {
        for (const Part *part = layer->parts; part < layer->parts + layer->part_count; part++) {
            for (const Piece *piece = part->pieces; piece < part->pieces + layer->piece_count; piece++) {
                if (piece->first_row >= strip + STRIP_ROWS || piece->first_row + piece->rows <= strip) continue;
                for (int leader = 0; leader < batch->tokens; leader += LINE_TOKENS) scale_strip(batch, part, piece, strip, leader);
            }
        }
    }
}

static bool multiply_batch(const Batch *batch) {
    const Int8Layer *layer = batch->layer;
    Runtime *runtime = batch->matmul->runtime;
    pool_share(runtime->pool, round_tokens, batch, divide_up(batch->tokens, LINE_TOKENS), 1);

    int64_t start = monotonic_nanoseconds();
    for (const Part *part = layer->parts; part < layer->parts + layer->part_count; part++) {
        int status = layer->npu->sync(part->a[batch->index].owner, part->a[batch->index].memory, TO_DEVICE);
        if ((layer->npu->statuses[part->pieces->core] = status)) return false;
    }
    pool_share(runtime->pool, run_cores, batch, MAX_CORES, 1);
    runtime->accelerator->device_nanoseconds += monotonic_nanoseconds() - start;

    if (!check_sums(batch)) return false;
    const Piece *last = &layer->parts->pieces[layer->piece_count - 1];
    int strips = divide_up(last->first_row + last->rows, STRIP_ROWS);
    pool_share(runtime->pool, scale_results, batch, strips, SHARED_FLOATS / (STRIP_ROWS * batch->tokens));
    return true;
}

bool edgellm_int8_multiply(void *context, const Handover *matmul) {
    Int8Layer *layer = context;
    for (int first = 0; first < matmul->tokens; layer->calls++) {
        int left = matmul->tokens - first, index = 0;
        while (index + 1 < layer->batch_count && layer->batches[index] < left) index++;
        Batch batch = {layer, matmul, first, least(left, layer->batches[index]), index, layer->batches[index]};
        if (!multiply_batch(&batch)) return false;
        first += batch.tokens;
    }
    return true;
}
