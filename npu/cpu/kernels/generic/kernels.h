/* Makes the kernels for one instruction set. The file that includes this one has defined:
 *
 *   ISA, ISA_NAME   the table's symbol and name
 *   TARGET, INLINE  attributes for functions, and for those that must be inlined
 *   Floats          8 floats, with load, store, splat, add, mul, fma, load_* of narrower types, and sum_each
 *   Bytes           32 bytes, with load_bytes, bits_of and merge
 *   dot             for each row, the products of `count` vectors of codes with 4 * count activations
 *
 * Plain loops over floats are left to the compiler's vectoriser.
 */
#include <math.h>
#include <string.h>

#include "../isa.h"

#include "vectors.h"

#include "entries.h"
#include "unpack.h"

#include "attend.h"
#include "products.h"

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
};
