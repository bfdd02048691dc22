/* One block of a band, in the form that all quantised types share. converters/targets/cpu/tiles.py packs them.
 *
 * weight = (code - centre) * scale + offset
 */

#include "band.h"

enum { VECTORS = 8 }; /* in a block */

typedef struct {
    Wide scale, offset;
    Wide bias; /* -ROUNDER * scale, which is exact: no scale has more than 19 significant bits */
} Scales;

INLINE bool has_offset(Format format) { return format == Q5_1 || format == Q4_K || format == Q5_K; }

/* Its four bits choose one of 16 uneven levels. */
INLINE bool has_levels(Format format) { return format == IQ4_NL || format == IQ4_XS; }

static const int8_t LEVELS[16] = {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113};

/* Of a code, once it is unpacked. */
INLINE int code_bits(Format format) { return has_levels(format) ? 8 : LAYOUTS[format].bits; }

INLINE int centre_of(Format format) {
    return has_offset(format) ? 0 : code_bits(format) == 8 ? BYTE_CENTRE : 1 << (LAYOUTS[format].bits - 1);
}

/* The parts of a block that have a scale of their own. */
INLINE int parts_of(Format format) { return format == Q6_K ? 2 : 1; }

INLINE unsigned span_blocks(Format format) { return (unsigned)LAYOUTS[format].span / BLOCK; }

/* With its share of the header. */
INLINE size_t block_bytes(Format format) { return span_bytes(format) / span_blocks(format); }

INLINE size_t span_offset(Format format, unsigned block) { return block / span_blocks(format) * span_bytes(format); }

INLINE Bytes unpack_codes(Format format, const uint8_t *const *band, unsigned block, int v) {
    int bits = LAYOUTS[format].bits;
    size_t packed = span_offset(format, block) + (size_t)LAYOUTS[format].header_bytes;
    packed += block % span_blocks(format) * (size_t)(BLOCK * bits);
    if (bits == 8) return less(band_bytes(band, packed + 32 * v), BYTE_CENTRE); /* in a byte, -128 is +128 */
    if (bits == 6) {
        /* Six vectors as they are. The top two bits of each three make another. */
        size_t three = packed + 96 * (v / 4);
        if (v % 4 < 3) return bits_of(band_bytes(band, three + 32 * (v % 4)), 0, 0x3F);
        return merge(merge(bits_of(band_bytes(band, three), 6, 0x03), bits_of(band_bytes(band, three + 32), 4, 0x0C)),
                     bits_of(band_bytes(band, three + 64), 2, 0x30));
    }
    /* Two vectors in the nibbles of one. For 5 bits, bit v of a fifth vector belongs to vector v. */
    Bytes nibbles = bits_of(band_bytes(band, packed + 32 * (v / 2)), 4 * (v % 2), 0x0F);
    if (has_levels(format)) return look_up(less(sixteen_bytes(LEVELS), BYTE_CENTRE), nibbles);
    return bits == 5 ? merge(nibbles, bits_of(band_bytes(band, packed + 128), v - 4, 0x10)) : nibbles;
}

INLINE Scales unpack_scales(Format format, const uint8_t *const *band, unsigned block, int part) {
    size_t header = span_offset(format, block);
    size_t index = block % span_blocks(format);
    Wide scale = band_halves(band, header), offset = wide_splat(0);
    switch (format) {
    case Q5_1: /* f16 scale, f16 offset */
        offset = band_halves(band, header + 16);
        break;
    case Q4_K:
    case Q5_K: /* f16 scale, f16 offset, then each block's multiple of the first, then of the second */
        scale = wide_mul(scale, band_signed(band, header + 32 + LANES * index));
        offset = wide_mul(band_halves(band, header + 16), band_signed(band, header + 96 + LANES * index));
        break;
    case Q6_K: /* f16 scale, then each part's multiple of it */
        scale = wide_mul(scale, band_signed(band, header + 16 + LANES * (2 * index + part)));
        break;
    case IQ4_XS: /* f16 scale, then each block's multiple of it */
        scale = wide_mul(scale, band_signed(band, header + 16 + LANES * index));
        break;
    default: /* f16 scale */
        break;
    }
    return (Scales){scale, offset, wide_mul(scale, wide_splat(-ROUNDER))};
}
