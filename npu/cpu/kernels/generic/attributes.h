/* The library is built for the oldest processor. Only functions with these marks may use the file's FEATURES. */
#ifdef FEATURES
#define TARGET static __attribute__((target(FEATURES)))
#else
#define TARGET static
#endif
#define INLINE TARGET inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 32")
