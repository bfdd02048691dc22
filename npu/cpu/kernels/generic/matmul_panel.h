/* Quantised matmuls for many tokens: each panel of weights is unpacked once, and all the teams of a group pass it. */

/* A panel stays in the first-level cache. Its rows fill two cache lines of each token's result. */
enum { PANEL_TILES = 4, PANEL_BANDS = PANEL_TILES / BAND, PANEL_BLOCKS = 12 };

INLINE void unpack_blocks(Format format, const Matmul *matmul, int top, unsigned first, unsigned stop, Unpacked *out, int r) {
    const uint8_t *band[BAND];
    UNROLLED for (int i = 0; i < BAND; i++) band[i] = tile_at(matmul, top + i);
    for (unsigned block = first; block < stop; block++, out++) {
        UNROLLED for (int v = 0; v < VECTORS; v++)
            out->codes[v][r] = less(unpack_codes(format, band, block, v), CENTRES_PANELS ? centre_of(format) : 0);
        UNROLLED for (int part = 0; part < parts_of(format); part++) {
            Scales scales = unpack_scales(format, band, block, part);
            out->scales[part][r] = scales.scale, out->biases[part][r] = scales.bias;
            if (has_offset(format)) out->offsets[r] = scales.offset;
        }
    }
}

/* What a pass fetches for later ones, a little with each block. */
typedef struct {
    const uint8_t *tile; /* the first of the next panel's */
    size_t gap, at, step; /* between tiles; into each; for each block */
    size_t team;          /* from these activations to the next team's */
} Coming;

INLINE void fetch_coming(Coming *coming, const Block *x) {
    prefetch(x, coming->team, TEAM * sizeof(Block));
    UNROLLED for (int r = 0; r < PANEL_HEIGHT * BAND; r++) prefetch_far(coming->tile, r * coming->gap + coming->at);
    coming->at += coming->step;
}

/* The inner loop of prefill. `totals` has PANEL_BANDS sums for each token. */
INLINE void pass_panel(Format format, const Unpacked *panel, int blocks, const Block *x, Wide *totals, Coming coming) {
    Wide sums[TEAM][MAX_HEIGHT];
    UNROLLED for (int t = 0; t < TEAM; t++)
        UNROLLED for (int r = 0; r < PANEL_HEIGHT; r++) sums[t][r] = totals[t * PANEL_BANDS + r];
    for (const Unpacked *end = panel + blocks; panel < end; panel++, x += TEAM) {
        fetch_coming(&coming, x);
        add_block(format, (Weights){.is_unpacked = true, .unpacked = panel}, PANEL_HEIGHT, x, TEAM, sums, 0);
    }
    UNROLLED for (int t = 0; t < TEAM; t++)
        UNROLLED for (int r = 0; r < PANEL_HEIGHT; r++) totals[t * PANEL_BANDS + r] = sums[t][r];
}

INLINE void panel_tiles(Format format, const Matmul *matmul) {
    int blocks = matmul->matrix->columns / BLOCK, teams = divide_up(matmul->tokens, TEAM);
    Coming coming = {.gap = tile_bytes(matmul->matrix), .step = (size_t)divide_up((int)block_bytes(format), teams)};
    _Alignas(64) Unpacked panel[PANEL_BANDS / PANEL_HEIGHT][PANEL_BLOCKS];
    _Alignas(64) Wide sums[MAX_GROUP / TEAM][TEAM * PANEL_BANDS];
    for (int top = matmul->first_tile; top < matmul->stop_tile; top += PANEL_TILES) {
        int bands = least(PANEL_BANDS, divide_up(matmul->stop_tile - top, PANEL_HEIGHT * BAND) * PANEL_HEIGHT);
        memset(sums, 0, (size_t)teams * sizeof sums[0]);
        for (int first = 0; first < blocks; first += PANEL_BLOCKS) {
            int count = least(PANEL_BLOCKS, blocks - first), next = first + count < blocks ? first + count : 0;
            for (int r = 0; r < bands; r++)
                unpack_blocks(format, matmul, top + r * BAND, first, first + count, panel[r / PANEL_HEIGHT], r % PANEL_HEIGHT);
            coming.tile = tile_at(matmul, next ? top : top + PANEL_TILES);
            for (int team = 0; team < teams; team++) {
                const Block *x = matmul->blocks + ((size_t)team * blocks + first) * TEAM;
                coming.team = (size_t)(team + 1 < teams ? blocks : next - first - team * blocks) * TEAM * sizeof(Block);
                for (int r = 0; r < bands; r += PANEL_HEIGHT) {
                    coming.at = r * BAND * coming.gap + next * block_bytes(format) + team * count * coming.step;
                    pass_panel(format, panel[r / PANEL_HEIGHT], count, x, sums[team] + r, coming);
                }
                /* Team by team, so that the stores' misses hide behind the next team's work. */
                if (next == 0) write_team(matmul, top, PANEL_TILES, team * TEAM, (const Floats *)sums[team], PANEL_TILES);
            }
        }
    }
}
