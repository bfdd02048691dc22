/* One block of a tile, in the form that all quantised types share. converters/targets/cpu/tiles.py packs them. */

/* weight = code * scale + offset. Only Q8_0's codes are signed, and only Q6_K's two halves differ in scale. */
typedef struct {
    Bytes codes[8];
    Floats scales[2], offsets[2];
} Weights;

INLINE void unpack_codes(int bits, const uint8_t *packed, Bytes codes[8]) {
    if (bits == 8) {
        UNROLLED for (int v = 0; v < 8; v++) codes[v] = load_bytes(packed + 32 * v);
    } else if (bits == 6) {
        /* Six vectors as they are. The top two bits of each three make another. */
        UNROLLED for (int half = 0; half < 2; half++) {
            const uint8_t *three = packed + 96 * half;
            Bytes a = load_bytes(three), b = load_bytes(three + 32), c = load_bytes(three + 64);
            codes[4 * half] = bits_of(a, 0, 0x3F);
            codes[4 * half + 1] = bits_of(b, 0, 0x3F);
            codes[4 * half + 2] = bits_of(c, 0, 0x3F);
            codes[4 * half + 3] = merge(merge(bits_of(a, 6, 0x03), bits_of(b, 4, 0x0C)), bits_of(c, 2, 0x30));
        }
    } else {
        /* Two vectors in the nibbles of one. For 5 bits, bit v of a fifth vector belongs to vector v. */
        UNROLLED for (int v = 0; v < 8; v++) {
            codes[v] = bits_of(load_bytes(packed + 32 * (v / 2)), 4 * (v % 2), 0x0F);
            if (bits == 5) codes[v] = merge(codes[v], bits_of(load_bytes(packed + 128), v - 4, 0x10));
        }
    }
}

INLINE Weights unpack(Format format, const uint8_t *span, int block) {
    Layout layout = LAYOUTS[format];
    Weights w;
    unpack_codes(layout.bits, span + layout.header_bytes + block * BLOCK * layout.bits, w.codes);
    Floats scale = load_halves(span), centre = splat(format == Q8_0 ? 0 : (float)-(1 << layout.bits) / 2);
    switch (format) {
    case Q5_1: /* f16 scale, f16 offset */
        w.scales[0] = scale;
        w.offsets[0] = load_halves(span + 16);
        break;
    case Q4_K:
    case Q5_K: /* f16 scale, f16 offset, then each block's multiple of the first, then of the second */
        w.scales[0] = mul(scale, load_signed(span + 32 + LANES * block));
        w.offsets[0] = mul(load_halves(span + 16), load_signed(span + 96 + LANES * block));
        break;
    case Q6_K: /* f16 scale, then each half block's multiple of it */
        UNROLLED for (int half = 0; half < 2; half++) {
            w.scales[half] = mul(scale, load_signed(span + 16 + LANES * (2 * block + half)));
            w.offsets[half] = mul(w.scales[half], centre);
        }
        return w;
    default: /* f16 scale */
        w.scales[0] = scale;
        w.offsets[0] = mul(scale, centre);
    }
    w.scales[1] = w.scales[0];
    w.offsets[1] = w.offsets[0];
    return w;
}
