#include <stdint.h>

/* The library is built for the oldest processor. Only functions with these marks may use the file's FEATURES. */
#ifdef FEATURES
#define TARGET static __attribute__((target(FEATURES)))
#else
#define TARGET static
#endif
#define OUTLINED TARGET __attribute__((noinline))
#ifdef __SANITIZE_ADDRESS__ /* checks in every inlined and unrolled copy would only slow the compiler */
#define INLINE TARGET inline
#define UNROLLED
#else
#define INLINE TARGET inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 32")
#endif

/* Adding this rounds a small float to a whole number, which then stands in the low bits. The other way about, an integer
 * sum that starts from its bits needs no conversion: read as a float, it is ROUNDER plus the sum, exactly. */
#define ROUNDER 0x1.8p23f
enum { ROUNDER_BITS = 0x4B400000 };
static _Alignas(16) const int32_t ZERO_START[4] = {ROUNDER_BITS, ROUNDER_BITS, ROUNDER_BITS, ROUNDER_BITS};
