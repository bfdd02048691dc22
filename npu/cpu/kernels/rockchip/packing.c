/* Rounds a layer's weights a second time, from the bundle's blocks straight into the NPU's buffers. */
#include <stdlib.h>

#include "int8.h"
#include "quads.h"

typedef struct {
    const Isa *isa;
    const Int8Layer *layer;
    const Matrix *matrix;
    float *scratch; /* [workers][BAND][columns] */
    int first_row;  /* the matrix's, in the layer */
} Packing;

static void pack_row(const Part *part, int row, const float *weights, int width) {
    const Piece *piece = part->pieces;
    while (row >= piece->first_row + piece->rows) piece++;
    int8_t codes[MAX_PART], *b = piece->b.data;
    part->row_scales[row] = rotate_and_round(part, weights, width, codes);
    for (int column = 0; column < part->columns; column += BAND)
        memcpy(b + b_index(part->columns, row - piece->first_row, column), codes + column, BAND);
}

static void pack_bands(const void *context, int first, int stop, int worker) {
    const Packing *job = context;
    int width = job->matrix->columns;
    size_t band_floats = (size_t)BAND * width;
    float *rows = job->scratch + worker * band_floats;
    for (int top = first * BAND; top < stop * BAND; top += BAND) {
        if (top + BAND > job->matrix->rows) memset(rows, 0, band_floats * sizeof(float));
        job->isa->dequantise(job->matrix, top, least(top + BAND, job->matrix->rows), rows);
        for (int part = 0; part < job->layer->part_count; part++)
            for (int row = 0; row < BAND; row++)
                pack_row(&job->layer->parts[part], job->first_row + top + row, rows + (size_t)row * width, width);
    }
}

static void sum_columns(const void *context, int first, int stop, int worker) {
    const Part *part = context;
    for (const Piece *piece = part->pieces + first; piece < part->pieces + stop; piece++) {
        for (int column = 0; column < part->columns; column += BAND) {
            int32_t sums[BAND] = {0};
            for (int row = 0; row < piece->rows; row++) {
                const int8_t *codes = (const int8_t *)piece->b.data + b_index(part->columns, row, column);
                for (int i = 0; i < BAND; i++) sums[i] += codes[i];
            }
            memcpy(piece->column_sums + column, sums, sizeof sums);
        }
    }
}

bool edgellm_int8_pack(Runtime *runtime, const Int8Layer *layer, const Matrix *matrices, int count) {
    Packing job = {runtime->isa, layer, matrices, NULL, 0};
    job.scratch = malloc((size_t)runtime->workers * BAND * matrices->columns * sizeof(float));
    if (!job.scratch) return false;
    pool_enter(runtime->pool);
    for (; job.matrix < matrices + count; job.first_row += padded_rows(job.matrix++))
        pool_share(runtime->pool, pack_bands, &job, padded_rows(job.matrix) / BAND, 1);
    for (int part = 0; part < layer->part_count; part++)
        pool_share(runtime->pool, sum_columns, &layer->parts[part], layer->piece_count, 1);
    pool_leave(runtime->pool);
    free(job.scratch);
    return true;
}
