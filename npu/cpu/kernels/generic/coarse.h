/* Makes the coarse copy of an output head, and estimates logits from it. See ../coarse.h. */

/* Each lane is a row of the head, or a hidden state. Leaves the rotated rest in `x`, and returns its squares' sum. */
TARGET Floats split_off(const Shortlist *shortlist, bool is_head, Floats *x, Floats shares[DIRECTIONS]) {
    int columns = shortlist->head.columns;
    const float *directions = shortlist->directions;
    for (int half = 0; half < DIRECTIONS; half += DIRECTIONS / 2) {
        Floats sums[DIRECTIONS / 2];
        UNROLLED for (int j = 0; j < DIRECTIONS / 2; j++) sums[j] = splat(0);
        for (int i = 0; i < columns; i++)
            UNROLLED for (int j = 0; j < DIRECTIONS / 2; j++) sums[j] = fma8(x[i], splat(directions[(half + j) * columns + i]), sums[j]);
        UNROLLED for (int j = 0; j < DIRECTIONS / 2; j++) shares[half + j] = sums[j];
    }
    Floats squares = splat(0);
    for (int first = 0; first < columns; first += ROTATION) {
        Floats *run = x + first, run_squares = splat(0);
        for (int at = first; at < first + ROTATION; at += 8) {
            Floats along[8];
            UNROLLED for (int i = 0; i < 8; i++) along[i] = splat(0);
            for (int j = 0; j < DIRECTIONS; j++)
                UNROLLED for (int i = 0; i < 8; i++) along[i] = fma8(shares[j], splat(directions[j * columns + at + i]), along[i]);
            UNROLLED for (int i = 0; i < 8; i++) {
                float balance = is_head ? shortlist->balances[at + i] : 1 / shortlist->balances[at + i];
                x[at + i] = mul(fma8(along[i], splat(-1), x[at + i]), splat(balance / 8)); /* 8 is the root of ROTATION */
            }
        }
        for (int half = 1; half < ROTATION; half *= 2) {
            for (int pair = 0; pair < ROTATION / 2; pair++) {
                int i = pair + (pair & -half);
                Floats a = run[i], b = run[i + half];
                run[i] = add(a, b), run[i + half] = fma8(b, splat(-1), a);
            }
        }
        for (int i = 0; i < ROTATION; i++) run_squares = fma8(run[i], run[i], run_squares);
        squares = add(squares, run_squares);
    }
    for (int j = 0; j < DIRECTIONS; j++)
        shares[j] = mul(shares[j], splat(is_head ? shortlist->spreads[j] : 1 / shortlist->spreads[j]));
    return squares;
}

/* One lane of some vectors, to 8 bits. Returns the scale. */
TARGET float round_lane(const Floats *x, int count, int lane, int8_t *codes) {
    float peak = 0, value;
    for (int i = 0; i < count; i++) {
        memcpy(&value, (const float *)(x + i) + lane, sizeof value);
        peak = fabsf(value) > peak ? fabsf(value) : peak;
    }
    float inverse = peak > 1e-30f ? 127 / peak : 0;
    for (int i = 0; i < count; i++) {
        memcpy(&value, (const float *)(x + i) + lane, sizeof value);
        codes[i] = (int8_t)bits_of_float(value * inverse + ROUNDER);
    }
    return peak / 127;
}

/* Writes a tile's 2-bit codes, with each row's step and the deviation of its errors. */
TARGET void round_rest(const Floats *x, int columns, const float squares[LANES], uint8_t *out) {
    float edges[LANES], products[LANES] = {0}, levels[LANES] = {0};
    for (int r = 0; r < LANES; r++) edges[r] = sqrtf(squares[r] / (float)columns);
    for (int first = 0; first < columns; first += 16) {
        uint32_t words[LANES] = {0};
        for (int i = 0; i < 16; i++) {
            float values[LANES];
            store(values, x[first + i]);
#pragma GCC unroll 1
            for (int r = 0; r < LANES; r++) {
                int code = (values[r] > -edges[r]) + (values[r] > 0) + (values[r] > edges[r]);
                float level = (float)code - 1.5f;
                words[r] |= (uint32_t)code << (i % 4 * 8 + i / 4 * 2);
                products[r] += level * values[r], levels[r] += level * level;
            }
        }
        memcpy(out + CODES + 2 * first, words, sizeof words);
    }
    for (int r = 0; r < LANES; r++) {
        float step = products[r] > 0 ? squares[r] / products[r] : 0;
        store_half(out + STEP + 2 * r, step);
        store_half(out + STEP_ERROR + 2 * r, sqrtf(fmaxf(0, step * step * levels[r] - squares[r]) / (float)columns));
    }
}

/* `scratch` has room for a tile's floats. */
TARGET void coarsen(const Shortlist *shortlist, int tile, void *scratch, uint8_t *out) {
    const Matrix *head = &shortlist->head;
    Floats *x = scratch, shares[DIRECTIONS], of_mean = splat(0);
    for (int column = 0; column < head->columns; column += BLOCK) columns_as_floats(head, tile * LANES, column, BLOCK, x + column);
    for (int i = 0; i < head->columns; i++) of_mean = fma8(x[i], splat(shortlist->mean[i]), of_mean);
    float means[LANES], squares[LANES];
    store(means, of_mean);
    store(squares, split_off(shortlist, true, x, shares));
    memset(out, 0, SHARES);
    round_rest(x, head->columns, squares, out);
    for (int r = 0; r < LANES; r++) {
        float mean = means[r] + (head->bias && tile * LANES + r < head->rows ? head->bias[tile * LANES + r] : 0);
        store_half(out + MEAN_HIGH + 2 * r, mean);
        store_half(out + MEAN_LOW + 2 * r, mean - load_half(out + MEAN_HIGH + 2 * r));
        int8_t codes[DIRECTIONS];
        store_half(out + SHARE_SCALE + 2 * r, round_lane(shares, DIRECTIONS, r, codes));
        for (int v = 0; v < DIRECTIONS / 4; v++) memcpy(out + SHARES + 32 * v + 4 * r, codes + 4 * v, 4);
    }
}

/* Of up to LANES hidden states. One that is not finite gets a `reach` that is not. */
TARGET void make_queries(const Shortlist *shortlist, const float *hidden, int count, void *scratch, Query *queries) {
    int columns = shortlist->head.columns;
    Floats *x = scratch, shares[DIRECTIONS], share_squares = splat(0);
    float *lanes = scratch, squares[LANES], along[LANES];
    memset(x, 0, columns * sizeof *x);
    for (int t = 0; t < count; t++)
        for (int i = 0; i < columns; i++) lanes[i * LANES + t] = hidden[(size_t)t * columns + i] - shortlist->mean[i];
    store(squares, split_off(shortlist, false, x, shares));
    for (int j = 0; j < DIRECTIONS; j++) share_squares = fma8(shares[j], shares[j], share_squares);
    store(along, share_squares);
    for (int t = 0; t < count; t++) {
        Query *query = queries + t;
        query->scale = round_lane(x, columns, t, query->codes);
        query->share_scale = round_lane(shares, DIRECTIONS, t, query->shares);
        int sum = 0, share_sum = 0;
        for (int i = 0; i < columns; i++) sum += query->codes[i];
        for (int j = 0; j < DIRECTIONS; j++) share_sum += query->shares[j];
        query->centre = -1.5f * (float)sum;
        query->share_start = ROUNDER_BITS - BYTE_CENTRE * share_sum;
        query->reach = shortlist->margin * sqrtf(squares[t]);
        query->share_reach = shortlist->margin * sqrtf(along[t]) / 2; /* both sides' rounding, in steps of a row's scale */
    }
}

/* From a band's sums of codes to its tiles' bounds. */
OUTLINED void write_bounds(const uint8_t *const *band, const int *numbers, const Query *query, const Wide *sum) {
    Dot dot = dot_start(&query->share_start);
    UNROLLED for (int v = 0; v < DIRECTIONS / 4; v++)
        dot = dot_step(dot, less(band_bytes(band, SHARES + 32 * v), BYTE_CENTRE), query->shares, v, DIRECTIONS / 4, 8);
    Wide along = wide_add(dot_end(dot), wide_splat(-ROUNDER));
    Wide bound = wide_add(band_halves(band, MEAN_HIGH), band_halves(band, MEAN_LOW));
    bound = wide_fma(wide_fma(along, wide_splat(query->share_scale), wide_splat(query->share_reach)), band_halves(band, SHARE_SCALE), bound);
    bound = wide_fma(wide_mul(wide_add(*sum, wide_splat(query->centre)), wide_splat(query->scale)), band_halves(band, STEP), bound);
    bound = wide_fma(wide_splat(query->reach), band_halves(band, STEP_ERROR), bound);
    UNROLLED for (int i = 0; i < BAND; i++) {
        float lanes[LANES];
        store(lanes, tile_of(bound, i));
        UNROLLED for (int half = LANES / 2; half > 0; half /= 2)
            UNROLLED for (int r = 0; r < half; r++) lanes[r] = lanes[r] > lanes[r + half] ? lanes[r] : lanes[r + half];
        query->bounds[numbers[i]] = lanes[0];
    }
}

/* One tile of each stream, for a team of queries. */
INLINE void bound_team(const uint8_t *const *tiles, const int *numbers, int columns, const Query *queries, int team) {
    enum { BANDS = STREAMS / BAND, RUN_VECTORS = ROTATION / 4, RUN_BYTES = 2 * ROTATION };
    int height = team <= 2 ? 2 : PANEL_HEIGHT;
    Wide sums[BANDS][TEAM];
    UNROLLED for (int i = 0; i < BANDS * team; i++) sums[i / team][i % team] = wide_splat(0);
    for (int column = 0; column < columns; column += ROTATION) {
        size_t at = CODES + 2 * (size_t)column;
#pragma GCC unroll 1
        for (int top = 0; top < BANDS; top += height) {
            Dot dots[2][TEAM];
            const int8_t *x[TEAM];
            UNROLLED for (int t = 0; t < team; t++) {
                x[t] = queries[t].codes + column;
                __asm__ volatile("" : "+r"(x[t])); /* or the compiler loads them all before this loop, and spills them */
            }
            UNROLLED for (int i = 0; i < height * BAND; i++) prefetch(tiles[top * BAND + i] + at, 2 * PREFETCH_BYTES, RUN_BYTES);
            UNROLLED for (int v = 0; v < RUN_VECTORS; v++) {
                UNROLLED for (int r = 0; r < height; r++) {
                    Bytes codes = bits_of(band_bytes(tiles + (top + r) * BAND, at + 32 * (v / 4)), 2 * (v % 4), 0x03);
                    UNROLLED for (int t = 0; t < team; t++)
                        dots[r][t] = dot_step(v ? dots[r][t] : dot_start(NULL), codes, x[t], v, RUN_VECTORS, 2);
                }
            }
            UNROLLED for (int i = 0; i < height * team; i++) {
                Wide *sum = &sums[top + i / team][i % team];
                *sum = wide_add(*sum, wide_add(dot_end(dots[i / team][i % team]), wide_splat(-ROUNDER)));
            }
        }
    }
    for (int i = 0; i < BANDS * team; i++)
        write_bounds(tiles + i / team * BAND, numbers + i / team * BAND, queries + i % team, &sums[i / team][i % team]);
}

TARGET void bound_tiles(const Shortlist *shortlist, const Query *queries, int count, int first, int stop) {
    int columns = shortlist->head.columns, run = divide_up(stop - first, STREAMS);
    for (int index = first; index < first + run; index++) {
        const uint8_t *tiles[STREAMS];
        int numbers[STREAMS];
        for (int i = 0; i < STREAMS; i++) {
            numbers[i] = least(index + i * run, stop - 1);
            tiles[i] = shortlist->coarse + numbers[i] * coarse_tile_bytes(columns);
            prefetch(tiles[i], 2 * PREFETCH_BYTES, CODES);
        }
        int done = 0;
        for (; done + TEAM <= count; done += TEAM) bound_team(tiles, numbers, columns, queries + done, TEAM);
        if (count - done >= 2) bound_team(tiles, numbers, columns, queries + done, 2), done += 2;
        if (count > done) bound_team(tiles, numbers, columns, queries + done, 1);
    }
}
