/* pass_panel with two tiles in each register: the arithmetic of generic/tile.h in half the instructions. */

enum { PAIRS = PANEL_HEIGHT / 2 };

INLINE __m512i splat_four_wide(const void *at) {
    int32_t four;
    memcpy(&four, at, sizeof four);
    return _mm512_set1_epi32(four);
}

INLINE void add_wide_block(Format format, const Unpacked *w, const Block *x, __m512 sums[TEAM][PAIRS]) {
    int count = VECTORS / parts_of(format);
    UNROLLED for (int part = 0; part < parts_of(format); part++) {
        __m512i dots[TEAM][PAIRS];
        UNROLLED for (int v = part * count; v < (part + 1) * count; v++) {
            UNROLLED for (int i = 0; i < TEAM * PAIRS; i++) {
                int t = i / PAIRS, p = i % PAIRS;
                if (v == part * count) dots[t][p] = splat_four_wide(centre_of(format) ? &x[t].starts[part] : ZERO_START);
                dots[t][p] = _mm512_dpbusd_epi32(dots[t][p], _mm512_load_si512(&w->codes[v][2 * p]), splat_four_wide(x[t].codes + 4 * v));
            }
        }
        UNROLLED for (int i = 0; i < TEAM * PAIRS; i++) {
            int t = i / PAIRS, p = i % PAIRS;
            __m512 scale = _mm512_load_ps(&w->scales[part][2 * p]), bias = _mm512_load_ps(&w->biases[part][2 * p]);
            __m512 y = _mm512_fmadd_ps(_mm512_castsi512_ps(dots[t][p]), scale, bias);
            if (has_offset(format)) sums[t][p] = _mm512_fmadd_ps(_mm512_load_ps(&w->offsets[2 * p]), _mm512_set1_ps(x[t].sum), sums[t][p]);
            sums[t][p] = _mm512_fmadd_ps(y, _mm512_set1_ps(x[t].scale), sums[t][p]);
        }
    }
}

INLINE void pass_panel(Format format, const Unpacked *panel, int blocks, const Block *x, Floats *totals, Coming coming) {
    __m512 sums[TEAM][PAIRS];
    UNROLLED for (int t = 0; t < TEAM; t++)
        UNROLLED for (int p = 0; p < PAIRS; p++) sums[t][p] = _mm512_load_ps(totals + t * PANEL_TILES + 2 * p);
    for (const Unpacked *end = panel + blocks; panel < end; panel++, x += TEAM) {
        fetch_coming(&coming, x);
        add_wide_block(format, panel, x, sums);
    }
    UNROLLED for (int t = 0; t < TEAM; t++)
        UNROLLED for (int p = 0; p < PAIRS; p++) _mm512_store_ps(totals + t * PANEL_TILES + 2 * p, sums[t][p]);
}
