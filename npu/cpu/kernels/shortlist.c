/* The largest logits, without reading the whole output head.
 *
 * The coarse copy bounds each tile's logits. Tiles are then computed exactly, best first, until no bound that is left
 * reaches the logits that have been found. A row's result does not depend on the step's other rows.
 */
#define _POSIX_C_SOURCE 200809L
#include <math.h>
#include <string.h>
#include <unistd.h>

#include "runtime.h"

enum { FIRST_SPARE = 7, MAX_ROUND = 512 }; /* tiles */

typedef struct {
    float value;
    int index;
} Ranked;

/* The largest `capacity` of what it is offered, with the least of them first. */
typedef struct {
    Ranked entries[MAX_ROUND];
    int count, capacity;
    float floor; /* what an offer must exceed */
} Heap;

static void offer(Heap *heap, Ranked entry) {
    Ranked *entries = heap->entries;
    int at = 0;
    if (heap->count < heap->capacity) {
        for (at = heap->count++; at > 0 && entries[(at - 1) / 2].value > entry.value; at = (at - 1) / 2)
            entries[at] = entries[(at - 1) / 2];
    } else {
        for (int child; (child = 2 * at + 1) < heap->count; at = child) {
            child += child + 1 < heap->count && entries[child + 1].value < entries[child].value;
            if (entries[child].value >= entry.value) break;
            entries[at] = entries[child];
        }
    }
    entries[at] = entry;
    if (heap->count == heap->capacity) heap->floor = entries[0].value;
}

typedef struct {
    const Runtime *runtime;
    Shortlist *shortlist;
    Query queries[LANES];
    int query_count;
    const float *hidden; /* of the row in hand */
    Block *blocks;
    Heap chosen;     /* this round's tiles */
    float *values;   /* their logits, tile after tile */
    uint8_t *copies; /* STREAMS tiles for each worker */
} Job;

static void bound_some(const void *context, int first, int stop, int worker) {
    const Job *job = context;
    job->runtime->isa->bound_tiles(job->shortlist, job->queries, job->query_count, first, stop);
}

/* Neighbouring runs are taken together, since a stream is slow to start. */
static void bound_runs(const void *context, int first, int stop, int worker) {
    const Shortlist *shortlist = ((const Job *)context)->shortlist;
    const int64_t *runs = shortlist->searched;
    for (int end = first + 1; first < stop; first = end++) {
        while (end < stop && runs[end] == runs[end - 1] + 1) end++;
        int last_row = least((int)(runs[end - 1] + 1) * SEARCH_RUN, shortlist->head.rows);
        bound_some(context, (int)runs[first] * SEARCH_RUN / LANES, divide_up(last_row, LANES), worker);
    }
}

static void bound_all(Job *job, int tiles) {
    if (!job->shortlist->searched) {
        pool_share(job->runtime->pool, bound_some, job, tiles, 4 * STREAMS);
        return;
    }
    for (const Query *query = job->queries; query < job->queries + job->query_count; query++)
        for (int tile = 0; tile < tiles; tile++) query->bounds[tile] = -INFINITY;
    pool_share(job->runtime->pool, bound_runs, job, job->shortlist->searched_count, 1);
}

/* Tiles are read and not mapped, since a fault would make their neighbours resident too. */
static void compute_some(const void *context, int first, int stop, int worker) {
    const Job *job = context;
    const Shortlist *shortlist = job->shortlist;
    const Matrix *head = &shortlist->head;
    size_t bytes = tile_bytes(head);
    uint8_t *copies = job->copies + (size_t)worker * STREAMS * bytes;
    for (int at = first, rows = tile_rows(head->format); at < stop; at += STREAMS) {
        int count = least(STREAMS, stop - at);
        for (int i = 0; i < count; i++) {
            size_t offset = (size_t)job->chosen.entries[at + i].index * bytes;
            if (pread(shortlist->file, copies + i * bytes, bytes, shortlist->head_offset + (off_t)offset) != (ssize_t)bytes)
                memcpy(copies + i * bytes, head->tiles + offset, bytes); /* where a failure is counted; see bus_errors.c */
        }
        Matrix part = {.tiles = copies, .format = head->format, .rows = count * rows, .columns = head->columns};
        job->runtime->isa->multiply(&(Matmul){&part, job->hidden, job->blocks, job->values + at * rows, 1, 1, 0, count});
    }
}

static void choose_tiles(Heap *chosen, float *bounds, int tiles, int most, float floor) {
    chosen->count = 0, chosen->capacity = least(most, MAX_ROUND), chosen->floor = floor;
    for (int tile = 0; tile < tiles; tile++)
        if (bounds[tile] > chosen->floor) offer(chosen, (Ranked){bounds[tile], tile});
    for (int i = 0; i < chosen->count; i++) bounds[chosen->entries[i].index] = -INFINITY;
}

/* Ranks the round's logits, and writes them out. An ignored token's place holds infinity until then. */
static void take_values(const Job *job, Heap *best, float *out) {
    const Shortlist *shortlist = job->shortlist;
    const Matrix *head = &shortlist->head;
    for (int i = 0, rows = tile_rows(head->format); i < job->chosen.count; i++) {
        int first = job->chosen.entries[i].index * rows, count = least(rows, head->rows - first);
        float *values = job->values + i * rows;
        for (int r = 0, token = first; r < count; r++, token++) {
            if (head->bias) values[r] += head->bias[token];
            if (values[r] > best->floor && token < shortlist->limit && out[token] != INFINITY)
                offer(best, (Ranked){values[r], token});
        }
        job->runtime->isa->scale(values, shortlist->logit_scale, count, out + first);
        if (shortlist->softcap > 0) job->runtime->isa->softcap(out + first, shortlist->softcap, count, out + first);
    }
}

static bool is_token(const Matrix *head, int64_t token) { return 0 <= token && token < head->rows; }

static void find_top(Job *job, const Query *query, int row, float *out) {
    Shortlist *shortlist = job->shortlist;
    const Matrix *head = &shortlist->head;
    bool is_finite = isfinite(query->reach + query->share_reach);
    for (int token = 0, rows = head->rows; token < rows; token++) out[token] = is_finite ? -INFINITY : NAN;
    if (!is_finite) return;
    int64_t first = shortlist->ignored_starts[row], stop = shortlist->ignored_starts[row + 1];
    for (int64_t i = first; i < stop; i++)
        if (is_token(head, shortlist->ignored[i])) out[shortlist->ignored[i]] = INFINITY;
    float *bounds = query->bounds;
    int tiles = tile_count(head), last = divide_up(head->rows, LANES) - 1;
    for (int i = 0; is_float(head->format) && i < tiles; i++) bounds[i] = fmaxf(bounds[2 * i], bounds[least(2 * i + 1, last)]);
    if (job->blocks) job->runtime->isa->quantise(head->format, job->hidden, head->columns, job->blocks, 1);

    Heap best;
    best.count = 0, best.capacity = shortlist->count, best.floor = -INFINITY;
    for (int most = shortlist->count + FIRST_SPARE;; most = 2 * job->chosen.capacity) {
        choose_tiles(&job->chosen, bounds, tiles, most, best.floor);
        pool_share(job->runtime->pool, compute_some, job, job->chosen.count, STREAMS);
        take_values(job, &best, out);
        shortlist->tiles_read += job->chosen.count;
        if (job->chosen.count < job->chosen.capacity) break;
    }
    for (int64_t i = first; i < stop; i++)
        if (is_token(head, shortlist->ignored[i]) && out[shortlist->ignored[i]] == INFINITY) out[shortlist->ignored[i]] = -INFINITY;
}

static size_t whole_lines(size_t bytes) { return (bytes + 63) / 64 * 64; }

bool run_shortlist(const Call *call) {
    Runtime *runtime = call->runtime;
    Job job = {.runtime = runtime, .shortlist = (Shortlist *)call->op->detail};
    const Matrix *head = &job.shortlist->head;
    size_t columns = (size_t)head->columns, tiles = (size_t)divide_up(head->rows, LANES);
    size_t lane_bytes = columns * LANES * sizeof(float), query_bytes = columns + whole_lines(tiles * sizeof(float));
    size_t value_bytes = MAX_ROUND * FLOAT_TILE_ROWS * sizeof(float), block_bytes = whole_lines(columns / BLOCK * sizeof(Block));
    size_t copy_bytes = (size_t)runtime->workers * STREAMS * tile_bytes(head);
    uint8_t *lanes = reserve(&runtime->shortlist, lane_bytes + LANES * query_bytes + value_bytes + block_bytes + copy_bytes);
    if (!lanes) return false;
    uint8_t *free = lanes + lane_bytes;
    for (Query *query = job.queries; query < job.queries + LANES; query++, free += query_bytes)
        query->codes = (int8_t *)free, query->bounds = (float *)(free + columns);
    job.values = (float *)free;
    job.blocks = is_float(head->format) || runtime->is_exact ? NULL : (Block *)(free + value_bytes);
    job.copies = free + value_bytes + block_bytes;

    for (int first = 0; first < call->rows; first += LANES) {
        job.query_count = least(LANES, call->rows - first);
        runtime->isa->make_queries(job.shortlist, call->op->a + first * columns, job.query_count, lanes, job.queries);
        bound_all(&job, (int)tiles);
        for (int row = first; row < first + job.query_count; row++) {
            job.hidden = call->op->a + row * columns;
            find_top(&job, &job.queries[row - first], row, call->op->out + (size_t)row * head->rows);
        }
    }
    return true;
}

typedef struct {
    const Isa *isa;
    const Shortlist *shortlist;
    float *scratch;
    uint8_t *out;
    int first;
} Coarsening;

static void coarsen_some(const void *context, int first, int stop, int worker) {
    const Coarsening *job = context;
    int columns = job->shortlist->head.columns;
    for (int i = first; i < stop; i++)
        job->isa->coarsen(job->shortlist, job->first + i, job->scratch + (size_t)worker * columns * LANES,
                          job->out + i * coarse_tile_bytes(columns));
}

bool edgellm_coarsen(Runtime *runtime, const Shortlist *shortlist, int first, int stop, uint8_t *out) {
    size_t bytes = (size_t)runtime->workers * shortlist->head.columns * LANES * sizeof(float);
    Coarsening job = {runtime->isa, shortlist, reserve(&runtime->shortlist, bytes), out, first};
    if (!job.scratch) return false;
    pool_enter(runtime->pool);
    pool_share(runtime->pool, coarsen_some, &job, stop - first, 1);
    pool_leave(runtime->pool);
    return true;
}
