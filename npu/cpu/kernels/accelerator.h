/* How another processor takes matmuls over from the kernels. npu/cpu/accelerator.py mirrors it. */
#pragma once

#include "runtime.h"

/* The matmul that is handed over: projections of one value. */
typedef struct {
    Runtime *runtime;
    const Matrix *matrices;
    const float *x; /* [tokens][columns] */
    int32_t count, tokens;
} Handover;

typedef struct {
    const uint8_t *tiles; /* of the matmul's first matrix, by which it is known */
    bool (*multiply)(void *layer, const Handover *matmul); /* false if the device has failed */
    void *layer;
    int32_t count, least_tokens;
} Offload;

struct Accelerator {
    const Offload *offloads; /* by rising `tiles` */
    int64_t nanoseconds, device_nanoseconds; /* in all its matmuls, and of that in the vendor's library */
    int32_t count, has_failed;
};

/* NULL takes it away again. */
EXPORT void edgellm_accelerate(Runtime *runtime, Accelerator *accelerator);

int64_t monotonic_nanoseconds(void);
