/* Reads memory as fast as one thread can: four streams, prefetched. */
#include <stddef.h>
#include <stdint.h>

typedef uint64_t Line __attribute__((vector_size(32), aligned(8)));

uint64_t read_all(const Line *memory, size_t bytes) {
    size_t quarter = bytes / sizeof(Line) / 4;
    Line sum = {0};
    for (size_t at = 0; at + 2 <= quarter; at += 2) {
        for (size_t stream = 0; stream < 4; stream++) {
            const Line *line = memory + stream * quarter + at;
            __builtin_prefetch(line + 32);
            sum ^= line[0] ^ line[1];
        }
    }
    return sum[0] ^ sum[1] ^ sum[2] ^ sum[3];
}
