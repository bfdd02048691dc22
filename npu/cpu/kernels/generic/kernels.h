/* Makes the kernels for one instruction set. The file that includes this one has defined:
 *
 *   ISA, ISA_NAME       the table's symbol and name
 *   TARGET, INLINE      attributes for functions, and for those that must be inlined
 *   Floats              8 floats, with load, store, splat, add, mul, fma8, load_* of narrower types, and store_sums
 *   Bytes               32 bytes for each tile of a band (see band.h), with load_bytes, bits_of, merge, less and look_up
 *   Dot                 a band's integer sums, with dot_start, dot_step and dot_end
 *   BYTE_CENTRE         128 if dot_step takes 8-bit codes only without a sign, or else 0
 *   PANEL_HEIGHT        how many bands' sums fit the registers, for a team of tokens
 *   MAX_DIRECT_QUERIES  see attend.h
 *
 * Plain loops over floats are left to the compiler's vectoriser.
 */
#include <math.h>
#include <string.h>

#include "../isa.h"

#include "vectors.h"

#include "entries.h"
#include "unpack.h"

#include "tile.h"

#include "operands.h"

#include "float_tile.h"

#include "attend_all.h"
#include "attend_all_int8.h"
#include "attend_tiles.h"
#include "encoder_vectors.h"
#include "matmul_float.h"
#include "matmul_float_panel.h"
#include "matmul_panel.h"
#include "matmul_stream.h"

#include "attend.h"
#include "matmul_exact.h"

#include "coarse.h"
#include "matmul.h"
#include "recurrent.h"

const Isa ISA = {
    .name = ISA_NAME,
    .quantise = quantise,
    .multiply = multiply,
    .dequantise = dequantise,
    .attend = attend,
    .encode = encode,
    .decode = decode,
    .norm = norm,
    .add = add_vectors,
    .scale = scale_vector,
    .softcap = softcap,
    .gate = gate_vector,
    .rope = rope,
    .convolve = convolve,
    .delta_rule = delta_rule,
    .coarsen = coarsen,
    .make_queries = make_queries,
    .bound_tiles = bound_tiles,
    .attend_all = attend_all,
    .attend_all_int8 = attend_all_int8,
    .layer_norm = layer_norm,
    .gelu = gelu,
    .clamp = clamp,
};
