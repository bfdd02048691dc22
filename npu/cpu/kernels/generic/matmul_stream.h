/* Quantised matmuls for a few tokens, which wait on memory: the weights are unpacked into registers as they arrive. */

/* A team reads fewer streams than one token does, and further ahead in each. */
enum { TEAM_PREFETCH_BYTES = 2560 };

/* Reads `bands` of distant tiles at once, `height` of them in each register tile. Further teams find them in the cache. */
INLINE void stream_tiles(Format format, const Matmul *matmul, int bands, int height, int team) {
    int streams = bands * BAND, run = divide_up(matmul->stop_tile - matmul->first_tile, streams);
    unsigned blocks = (unsigned)matmul->matrix->columns / BLOCK;
    size_t ahead = team == 1 ? PREFETCH_BYTES : TEAM_PREFETCH_BYTES / (streams > 2 ? 2 : 1);
    size_t step = block_bytes(format);
    if (team > 2 && matmul->tokens > team) /* both teams' passes fetch the next tile, so that memory never rests */
        ahead = tile_bytes(matmul->matrix), step /= 2;
    for (int first = matmul->first_tile; first < matmul->first_tile + run; first++) {
        const uint8_t *tiles[STREAMS];
        UNROLLED for (int i = 0; i < streams; i++) tiles[i] = tile_at(matmul, first + i * run);
        const Block *x = matmul->blocks;
        size_t fetched = ahead;
        for (int leader = 0; leader < matmul->tokens; leader += team) {
            Wide sums[TEAM][MAX_HEIGHT];
            UNROLLED for (int i = 0; i < team * bands; i++) sums[i / bands][i % bands] = wide_splat(0);
            for (unsigned block = 0; block < blocks; block++, x += team, fetched += step) {
#pragma GCC unroll 1
                for (int top = 0; top < bands; top += height) {
                    UNROLLED for (int i = 0; i < height * BAND; i++)
                        prefetch(tiles[top * BAND + i], fetched, block_bytes(format));
                    add_block(format, (Weights){.tiles = tiles + top * BAND, .block = block}, height, x, team, sums, top);
                }
            }
            Floats totals[STREAMS][TEAM];
            UNROLLED for (int i = 0; i < streams; i++)
                UNROLLED for (int t = 0; t < team; t++) totals[i][t] = tile_of(sums[t][i / BAND], i % BAND);
            for (int i = 0; i < streams; i++) write_team(matmul, first + i * run, 1, leader, totals[i], 1);
        }
    }
}
