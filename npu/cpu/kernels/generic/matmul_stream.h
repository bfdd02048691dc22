/* Quantised matmuls for a few tokens, which wait on memory: the weights are unpacked into registers as they arrive. */

/* Reads `streams` distant tiles at once, `height` of them in each register tile. Further teams find them in the cache. */
INLINE void stream_tiles(Format format, const Matmul *matmul, int streams, int height, int team) {
    int run = divide_up(matmul->stop_tile - matmul->first_tile, streams);
    unsigned blocks = (unsigned)matmul->matrix->columns / BLOCK;
    size_t ahead = streams == STREAMS ? PREFETCH_BYTES : 4 * PREFETCH_BYTES;
    for (int first = matmul->first_tile; first < matmul->first_tile + run; first++) {
        const uint8_t *tiles[STREAMS];
        UNROLLED for (int r = 0; r < streams; r++) tiles[r] = tile_at(matmul, first + r * run);
        const Block *x = matmul->blocks;
        for (int leader = 0; leader < matmul->tokens; leader += team) {
            Floats sums[TEAM][MAX_HEIGHT], totals[STREAMS][TEAM];
            UNROLLED for (int i = 0; i < team * streams; i++) sums[i / streams][i % streams] = splat(0);
            for (unsigned block = 0; block < blocks; block++, x += team) {
#pragma GCC unroll 1
                for (int top = 0; top < streams; top += height) {
                    UNROLLED for (int r = 0; r < height; r++)
                        prefetch(tiles[top + r], ahead + block * block_bytes(format), block_bytes(format));
                    add_block(format, (Weights){.tiles = tiles + top, .block = block}, height, x, team, sums, top);
                }
            }
            /* A copy, so that the sums themselves need no address. */
            UNROLLED for (int i = 0; i < team * streams; i++) totals[i % streams][i / streams] = sums[i / streams][i % streams];
            for (int r = 0; r < streams; r++) write_team(matmul, first + r * run, 1, leader, totals[r], 1);
        }
    }
}
