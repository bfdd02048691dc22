/* Nobody waits for a worker to arrive, only for the pieces that it has claimed. So a worker that sleeps, or has no core
 * of its own, costs nothing. */
#define _GNU_SOURCE
#include "pool.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <time.h>

enum { SPINS_BEFORE_YIELDING = 256, IDLE_NANOSECONDS = 1000000, CACHE_LINE = 64 };

typedef struct {
    Pool *pool;
    pthread_t thread;
    int index, cpu;
} Worker;

struct Pool {
    /* The grain in the high half, and the unclaimed count in the low: a claim can use no older job's grain. */
    _Alignas(CACHE_LINE) _Atomic uint64_t offer;
    atomic_int unfinished;
    Task *task; /* these three change only while nothing is unfinished */
    const void *context;
    int count;

    _Alignas(CACHE_LINE) atomic_int sleepers;
    atomic_int active; /* the workers from this index on are parked */
    atomic_bool is_closing;
    pthread_mutex_t lock;
    pthread_cond_t wake, unpark;
    cpu_set_t caller_cpus;
    bool is_caller_pinned;
    int size, started;
    Worker *workers;
};

static bool pin(int cpu) {
    cpu_set_t cpus;
    CPU_ZERO(&cpus);
    CPU_SET((size_t)cpu, &cpus);
    return sched_setaffinity(0, sizeof cpus, &cpus) == 0;
}

static int64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * INT64_C(1000000000) + time.tv_nsec;
}

/* Soon gives the core to any thread that wants it, which may be the one that we wait for. */
static void relax(int *spins) {
    if (*spins == SPINS_BEFORE_YIELDING) {
        sched_yield();
        return;
    }
    ++*spins;
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

static bool has_work(Pool *pool) { return (uint32_t)atomic_load(&pool->offer) > 0; }

/* Long pieces first, which keep the prefetchers going, and short ones last, so that all finish together. */
static void work(Pool *pool, int worker) {
    uint64_t offer = atomic_load(&pool->offer);
    while ((uint32_t)offer > 0) {
        int left = (int)(uint32_t)offer, grain = (int)(offer >> 32);
        int piece = left / (2 * atomic_load(&pool->active)) / grain * grain;
        piece = left < 2 * grain ? left : piece < grain ? grain : piece;
        if (atomic_compare_exchange_weak(&pool->offer, &offer, offer - (uint64_t)piece)) {
            int first = pool->count - left;
            pool->task(pool->context, first, first + piece, worker);
            atomic_fetch_sub(&pool->unfinished, piece);
            offer = atomic_load(&pool->offer);
        }
    }
}

static void sleep_until_needed(Pool *pool) {
    pthread_mutex_lock(&pool->lock);
    atomic_fetch_add(&pool->sleepers, 1);
    if (!has_work(pool) && !atomic_load(&pool->is_closing)) pthread_cond_wait(&pool->wake, &pool->lock);
    atomic_fetch_sub(&pool->sleepers, 1);
    pthread_mutex_unlock(&pool->lock);
}

static bool is_parked(Pool *pool, int worker) {
    return worker >= atomic_load(&pool->active) && !atomic_load(&pool->is_closing);
}

static void park(Pool *pool, int worker) {
    pthread_mutex_lock(&pool->lock);
    while (is_parked(pool, worker)) pthread_cond_wait(&pool->unpark, &pool->lock);
    pthread_mutex_unlock(&pool->lock);
}

static void wake_all(Pool *pool, pthread_cond_t *condition) {
    pthread_mutex_lock(&pool->lock);
    pthread_cond_broadcast(condition);
    pthread_mutex_unlock(&pool->lock);
}

static void *serve(void *argument) {
    Worker *worker = argument;
    Pool *pool = worker->pool;
    pthread_setname_np(pthread_self(), "edgellm-worker");
    pin(worker->cpu);
    while (!atomic_load(&pool->is_closing)) {
        if (is_parked(pool, worker->index)) park(pool, worker->index);
        work(pool, worker->index);
        int64_t deadline = now() + IDLE_NANOSECONDS;
        for (int spins = 0; !has_work(pool); relax(&spins)) {
            if (spins == SPINS_BEFORE_YIELDING && now() > deadline) {
                sleep_until_needed(pool);
                break;
            }
        }
    }
    return NULL;
}

Pool *pool_open(const int32_t *cpus, int size) {
    Pool *pool = aligned_alloc(CACHE_LINE, sizeof *pool);
    if (!pool) return NULL;
    *pool = (Pool){.size = size, .active = size, .started = 1, .workers = calloc((size_t)size, sizeof(Worker))};
    pthread_mutex_init(&pool->lock, NULL);
    pthread_cond_init(&pool->wake, NULL);
    pthread_cond_init(&pool->unpark, NULL);
    if (!pool->workers) {
        pool_close(pool);
        return NULL;
    }
    for (int i = 0; i < size; i++) pool->workers[i] = (Worker){.pool = pool, .index = i, .cpu = cpus[i]};
    for (; pool->started < size; pool->started++) {
        Worker *worker = &pool->workers[pool->started];
        if (pthread_create(&worker->thread, NULL, serve, worker) != 0) {
            pool_close(pool);
            return NULL;
        }
    }
    return pool;
}

void pool_close(Pool *pool) {
    atomic_store(&pool->is_closing, true);
    wake_all(pool, &pool->wake);
    wake_all(pool, &pool->unpark);
    for (int i = 1; i < pool->started; i++) pthread_join(pool->workers[i].thread, NULL);
    pthread_cond_destroy(&pool->wake);
    pthread_cond_destroy(&pool->unpark);
    pthread_mutex_destroy(&pool->lock);
    free(pool->workers);
    free(pool);
}

int pool_use(Pool *pool, int workers) {
    workers = workers < 1 ? 1 : workers > pool->size ? pool->size : workers;
    if (atomic_exchange(&pool->active, workers) < workers) wake_all(pool, &pool->unpark);
    return workers;
}

void pool_enter(Pool *pool) {
    pool->is_caller_pinned =
        sched_getaffinity(0, sizeof pool->caller_cpus, &pool->caller_cpus) == 0 && pin(pool->workers[0].cpu);
}

/* Or every thread that the caller starts later would inherit the one core. */
void pool_leave(Pool *pool) {
    if (pool->is_caller_pinned) sched_setaffinity(0, sizeof pool->caller_cpus, &pool->caller_cpus);
}

void pool_share(Pool *pool, Task *task, const void *context, int count, int grain) {
    if (grain < 1) grain = 1;
    if (atomic_load(&pool->active) == 1 || count < 2 * grain) {
        task(context, 0, count, 0);
        return;
    }
    pool->task = task;
    pool->context = context;
    pool->count = count;
    atomic_store(&pool->unfinished, count);
    atomic_store(&pool->offer, (uint64_t)grain << 32 | (uint64_t)count);
    if (atomic_load(&pool->sleepers) > 0) wake_all(pool, &pool->wake);
    work(pool, 0);
    for (int spins = 0; atomic_load(&pool->unfinished) > 0;) relax(&spins);
}
