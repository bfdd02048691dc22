/* Quantised matmuls for a few tokens, which wait on memory: the weights are unpacked into registers as they arrive. */

/* Takes `height` distant tiles at once. Further teams find those in the cache. */
INLINE void stream_tiles(Format format, const Matmul *matmul, int height, int team) {
    int run = divide_up(matmul->stop_tile - matmul->first_tile, height);
    unsigned blocks = (unsigned)matmul->matrix->columns / BLOCK;
    for (int first = matmul->first_tile; first < matmul->first_tile + run; first++) {
        const uint8_t *tiles[MAX_HEIGHT];
        UNROLLED for (int r = 0; r < height; r++) tiles[r] = tile_at(matmul, first + r * run);
        const Block *x = matmul->blocks;
        for (int leader = 0; leader < matmul->tokens; leader += team) {
            Floats sums[TEAM][MAX_HEIGHT], totals[MAX_HEIGHT][TEAM];
            UNROLLED for (int i = 0; i < team * height; i++) sums[i / height][i % height] = splat(0);
            for (unsigned block = 0; block < blocks; block++, x += team) {
                UNROLLED for (int r = 0; r < height; r++)
                    prefetch(tiles[r], PREFETCH_BYTES + block * block_bytes(format), block_bytes(format));
                add_block(format, (Weights){.tiles = tiles, .block = block}, height, x, team, sums);
            }
            /* A copy, so that the sums themselves need no address. */
            UNROLLED for (int i = 0; i < team * height; i++) totals[i % height][i / height] = sums[i / height][i % height];
            for (int r = 0; r < height; r++) write_team(matmul, first + r * run, 1, leader, totals[r], 1);
        }
    }
}
