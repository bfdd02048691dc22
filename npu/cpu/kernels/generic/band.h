/* A band is the tiles whose rows share a vector in a quantised matmul. It is one tile, unless the instruction set has
 * wider vectors and defines all this itself. The `band_` loads take the same place of each tile. */
#ifndef BAND
#define BAND 1

typedef Floats Wide;

INLINE Wide wide_splat(float value) { return splat(value); }
INLINE Wide wide_add(Wide a, Wide b) { return add(a, b); }
INLINE Wide wide_mul(Wide a, Wide b) { return mul(a, b); }
INLINE Wide wide_fma(Wide a, Wide b, Wide sum) { return fma8(a, b, sum); }
INLINE Floats tile_of(Wide x, int tile) { return x; }

INLINE Wide wide_load(const float *at) { return load(at); }
INLINE Wide wide_halves(const uint8_t *at) { return load_halves(at); }
INLINE Wide wide_bfloats(const uint8_t *at) { return load_bfloats(at); }

INLINE Wide band_halves(const uint8_t *const *band, size_t at) { return load_halves(band[0] + at); }
INLINE Wide band_signed(const uint8_t *const *band, size_t at) { return load_signed(band[0] + at); }
INLINE Bytes band_bytes(const uint8_t *const *band, size_t at) { return load_bytes(band[0] + at); }
#endif
