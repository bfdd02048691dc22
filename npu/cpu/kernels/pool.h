/* Pinned workers that share out a range of indices. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef struct Pool Pool;
typedef void Task(const void *context, int first, int stop, int worker);

Pool *pool_open(const int32_t *cpus, int workers);
void pool_close(Pool *pool);

/* Lets only the first `workers` work, and returns how many that is. */
int pool_use(Pool *pool, int workers);

/* The caller is worker 0, and is pinned from `pool_enter` to `pool_leave`. */
void pool_enter(Pool *pool);
void pool_leave(Pool *pool);

/* While threads may sleep on a device, one that does not run has not lost its core. */
void pool_may_block(Pool *pool, bool may_block);

/* Covers 0 to `count` in pieces of at least `grain`, and returns when all are done. */
void pool_share(Pool *pool, Task *task, const void *context, int count, int grain);
