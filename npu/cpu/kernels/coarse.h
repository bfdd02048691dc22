/* The coarse copy of an output head, from which each logit is estimated with a known error.
 *
 * A hidden state, less its mean, is split into its share along a few DIRECTIONS and a rest. So is each row of the head.
 * The shares meet in 8 bits. The rests are balanced channel by channel, and rotated in runs of ROTATION columns, which
 * makes a row's values about normal. They keep 2 bits: four even levels, with a step that leaves the estimate unbiased.
 *
 * A coarse tile has 8 rows, in the lanes of formats.h: five fields of f16, then the shares, then the codes. Each 32 bytes
 * of those hold four vectors, the first in the lowest bits.
 */
#pragma once

#include "formats.h"

enum { DIRECTIONS = 16, ROTATION = 64, SEARCH_RUN = 256 };

/* Offsets into a tile. The logit of the mean hidden state is the sum of two halves. */
enum { MEAN_HIGH = 0, MEAN_LOW = 16, STEP = 32, STEP_ERROR = 48, SHARE_SCALE = 64, SHARES = 96, CODES = SHARES + DIRECTIONS * LANES };

static inline size_t coarse_tile_bytes(int columns) { return CODES + (size_t)columns * LANES / 4; }

/* A hidden state, split and rounded to 8 bits. */
typedef struct {
    int8_t shares[DIRECTIONS], *codes;
    int32_t share_start;
    float share_scale, scale, centre;
    float reach, share_reach; /* times a row's errors, they give the most by which its estimate is taken to fall short */
    float *bounds;            /* the result: for each tile, the most that any of its logits is taken to be */
} Query;
