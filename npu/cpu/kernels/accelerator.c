/* Hands matmuls to an accelerator. A failed one leaves its input whole, so the kernels redo it, and do all later ones. */
#define _POSIX_C_SOURCE 200809L
#include "accelerator.h"

#include <stdlib.h>
#include <time.h>

int64_t monotonic_nanoseconds(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * INT64_C(1000000000) + time.tv_nsec;
}

void edgellm_accelerate(Runtime *runtime, Accelerator *accelerator) { runtime->accelerator = accelerator; }

static int compare_tiles(const void *tiles, const void *offload) {
    uintptr_t wanted = (uintptr_t)tiles, held = (uintptr_t)((const Offload *)offload)->tiles;
    return (wanted > held) - (wanted < held);
}

bool multiply_elsewhere(Runtime *runtime, const Matrix *matrices, int count, const float *x, int tokens) {
    Accelerator *accelerator = runtime->accelerator;
    if (!accelerator || accelerator->has_failed) return false;
    const Offload *offload =
        bsearch(matrices->tiles, accelerator->offloads, (size_t)accelerator->count, sizeof(Offload), compare_tiles);
    if (!offload || offload->count != count || tokens < offload->least_tokens) return false;
    int64_t start = monotonic_nanoseconds();
    pool_may_block(runtime->pool, true);
    accelerator->has_failed = !offload->multiply(offload->layer, &(Handover){runtime, matrices, x, count, tokens});
    pool_may_block(runtime->pool, false);
    accelerator->nanoseconds += monotonic_nanoseconds() - start;
    return !accelerator->has_failed;
}
