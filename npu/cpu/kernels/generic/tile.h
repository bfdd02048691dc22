/* The arithmetic of a quantised matmul: one block of a few bands times a team of tokens, in registers.
 *
 * Each part of a block is an exact integer dot product, which starts from ROUNDER_BITS less the centre's share. Two or
 * three fused multiply-adds then scale it and add it to its row's sum. Decode and prefill both come here, so their
 * results are the same to the bit. The format and the counts are constants wherever this is inlined.
 */

#ifndef CENTRES_PANELS
#define CENTRES_PANELS false
#define RELOAD(floats) (floats)
#endif

enum { MAX_HEIGHT = 4 };

/* The same block of neighbouring bands. */
typedef struct {
    Bytes codes[VECTORS][PANEL_HEIGHT];
    Wide offsets[PANEL_HEIGHT], scales[2][PANEL_HEIGHT], biases[2][PANEL_HEIGHT];
} Unpacked;

/* A block of a few bands: from a panel, or as the bundle has them. */
typedef struct {
    bool is_unpacked;
    const Unpacked *unpacked;
    const uint8_t *const *tiles;
    unsigned block;
} Weights;

TARGET void quantise(Format weights, const float *x, int columns, Block *out, int stride) {
    int centre = centre_of(weights), is_whole = parts_of(weights) == 1;
    for (int column = 0; column < columns; column += BLOCK) {
        Block *block = out + (size_t)(column / BLOCK) * stride;
        block->scale = round_block(x + column, block->codes);
        int16_t sums[2] = {0, 0};
        for (int half = 0; half < 2; half++) {
#pragma GCC unroll 1
            for (int i = 0; i < BLOCK / 2; i++) sums[half] += block->codes[half * BLOCK / 2 + i];
        }
        block->sum = (float)(sums[0] + sums[1]) * block->scale;
        block->starts[0] = ROUNDER_BITS - centre * (sums[0] + is_whole * sums[1]);
        block->starts[1] = ROUNDER_BITS - centre * sums[1];
    }
}

/* The bands' sums are those from `top` on. */
INLINE void add_block(Format format, Weights w, int height, const Block *x, int team, Wide sums[TEAM][MAX_HEIGHT], int top) {
    int count = VECTORS / parts_of(format);
    bool is_centred = centre_of(format) == 0 || (w.is_unpacked && CENTRES_PANELS);
    UNROLLED for (int part = 0; part < parts_of(format); part++) {
        Dot dots[MAX_HEIGHT][TEAM];
        UNROLLED for (int v = 0; v < count; v++) {
            Bytes codes[MAX_HEIGHT];
            UNROLLED for (int r = 0; r < height; r++)
                codes[r] = w.is_unpacked ? w.unpacked->codes[part * count + v][r]
                                         : unpack_codes(format, w.tiles + r * BAND, w.block, part * count + v);
            UNROLLED for (int t = 0; t < team; t++) {
                UNROLLED for (int r = 0; r < height; r++) {
                    Dot dot = v == 0 ? dot_start(is_centred ? NULL : &x[t].starts[part]) : dots[r][t];
                    dots[r][t] = dot_step(dot, codes[r], x[t].codes + 4 * part * count, v, count, code_bits(format));
                }
            }
        }
        UNROLLED for (int r = 0; r < height; r++) {
            Scales s = w.is_unpacked ? (Scales){.scale = w.unpacked->scales[part][r], .offset = w.unpacked->offsets[r]}
                                     : unpack_scales(format, w.tiles + r * BAND, w.block, part);
            UNROLLED for (int t = 0; t < team; t++) {
                Wide y = wide_fma(dot_end(dots[r][t]), s.scale, w.is_unpacked ? RELOAD(w.unpacked->biases[part][r]) : s.bias);
                if (has_offset(format)) sums[t][top + r] = wide_fma(s.offset, wide_splat(x[t].sum), sums[t][top + r]);
                sums[t][top + r] = wide_fma(y, wide_splat(x[t].scale), sums[t][top + r]);
            }
        }
    }
}
