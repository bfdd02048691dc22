/* Nobody waits for a worker to arrive, only for the pieces that it has claimed. So a worker that sleeps, or has no core
 * of its own, costs nothing.
 *
 * Another program may take the core of a thread that holds a piece, or of the caller, for milliseconds. A thread that
 * waits for such a one trades cores with it. Then the step goes on, and it is the idle thread that queues. */
#define _GNU_SOURCE
#include "pool.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <time.h>

enum { SPINS_BETWEEN_LOOKS = 64, PATIENCE_NANOSECONDS = 40000, IDLE_NANOSECONDS = 1000000, CACHE_LINE = 64 };

typedef struct {
    _Alignas(CACHE_LINE) atomic_bool is_needed; /* it may hold a piece, or it is the caller and in a step */
    _Alignas(CACHE_LINE) Pool *pool;
    pthread_t thread;
    _Atomic clockid_t clock; /* of the time that it has run */
    atomic_int cpu;          /* one of the active workers' homes */
    int index, home;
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
    atomic_bool is_closing, may_block;
    pthread_mutex_t lock, trading;
    pthread_cond_t wake, unpark;
    cpu_set_t caller_cpus;
    bool has_caller_cpus, shares_cores;
    int size, started;
    Worker *workers;
};

static void pin(pthread_t thread, int cpu) {
    cpu_set_t cpus;
    CPU_ZERO(&cpus);
    CPU_SET((size_t)cpu, &cpus);
    pthread_setaffinity_np(thread, sizeof cpus, &cpus);
}

/* It may queue for the core, and meanwhile be given another. */
static void pin_self(Worker *self) {
    for (int cpu = -1; cpu != self->cpu;) pin(pthread_self(), cpu = self->cpu);
}

static int64_t nanoseconds(clockid_t clock) {
    struct timespec time = {0};
    clock_gettime(clock, &time);
    return time.tv_sec * INT64_C(1000000000) + time.tv_nsec;
}

static void swap_cpus(Worker *a, Worker *b) { a->cpu = atomic_exchange(&b->cpu, a->cpu); }

static void trade_cores(Pool *pool, Worker *self, Worker *stalled) {
    if (pthread_mutex_trylock(&pool->trading) != 0) return;
    bool is_traded = stalled->is_needed && stalled->cpu != self->cpu && self->index < pool->active &&
                     stalled->index < pool->active;
    if (is_traded) {
        swap_cpus(self, stalled);
        pin(stalled->thread, stalled->cpu);
    }
    pthread_mutex_unlock(&pool->trading);
    if (is_traded) pin_self(self);
}

/* What a waiting thread knows of the one that it watches. */
typedef struct {
    int spins;
    int64_t began, looked, had_run;
    Worker *watched;
} Wait;

/* The caller waits for those who hold pieces, and they wait for the caller. Returns NULL if there is none. */
static Worker *next_watched(Pool *pool, const Worker *self, const Worker *last) {
    for (int i = 1; i <= pool->size; i++) {
        Worker *other = &pool->workers[((last ? last->index : 0) + i) % pool->size];
        if ((self->index == 0) != (other->index == 0) && other->is_needed) return other;
    }
    return NULL;
}

/* One turn of a spin. A yield could cost a whole time slice, so it yields only where trading would not help. */
static void relax(Pool *pool, Worker *self, Wait *wait) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
    if (++wait->spins % SPINS_BETWEEN_LOOKS) return;
    int64_t now = nanoseconds(CLOCK_MONOTONIC);
    if (!wait->began) wait->began = wait->looked = now;
    if (pool->shares_cores || pool->may_block || !pool->workers[0].is_needed) {
        sched_yield();
        wait->looked = now;
    } else if (now - wait->looked > PATIENCE_NANOSECONDS) {
        Worker *watched = wait->watched;
        if (watched && nanoseconds(watched->clock) == wait->had_run) trade_cores(pool, self, watched);
        if ((wait->watched = next_watched(pool, self, watched))) wait->had_run = nanoseconds(wait->watched->clock);
        wait->looked = nanoseconds(CLOCK_MONOTONIC);
    }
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
    clockid_t clock;
    if (pthread_getcpuclockid(pthread_self(), &clock) == 0) worker->clock = clock;
    pin_self(worker);
    while (!atomic_load(&pool->is_closing)) {
        if (is_parked(pool, worker->index)) park(pool, worker->index);
        atomic_store_explicit(&worker->is_needed, true, memory_order_release);
        work(pool, worker->index);
        atomic_store_explicit(&worker->is_needed, false, memory_order_release);
        for (Wait wait = {0}; !has_work(pool); relax(pool, worker, &wait)) {
            if (wait.looked - wait.began > IDLE_NANOSECONDS) {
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
    *pool = (Pool){.size = size, .active = size, .started = 1, .workers = aligned_alloc(CACHE_LINE, size * sizeof(Worker))};
    pthread_mutex_init(&pool->trading, NULL);
    pthread_mutex_init(&pool->lock, NULL);
    pthread_cond_init(&pool->wake, NULL);
    pthread_cond_init(&pool->unpark, NULL);
    if (!pool->workers) {
        pool_close(pool);
        return NULL;
    }
    for (int i = 0; i < size; i++) {
        pool->workers[i] = (Worker){.pool = pool, .index = i, .cpu = cpus[i], .home = cpus[i], .clock = CLOCK_MONOTONIC};
        for (int earlier = 0; earlier < i; earlier++) pool->shares_cores |= cpus[earlier] == cpus[i];
    }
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
    pthread_mutex_destroy(&pool->trading);
    free(pool->workers);
    free(pool);
}

/* All go home, since the first cores are the fastest. */
int pool_use(Pool *pool, int workers) {
    workers = workers < 1 ? 1 : workers > pool->size ? pool->size : workers;
    pthread_mutex_lock(&pool->trading);
    int before = atomic_exchange(&pool->active, workers);
    for (Worker *each = pool->workers; before != workers && each < pool->workers + pool->size; each++)
        if (atomic_exchange(&each->cpu, each->home) != each->home && each->index > 0) pin(each->thread, each->home);
    pthread_mutex_unlock(&pool->trading);
    if (before < workers) wake_all(pool, &pool->unpark);
    return workers;
}

/* The caller stays on its core if that is a worker's, since it may have been moved there for a reason. */
void pool_enter(Pool *pool) {
    Worker *caller = pool->workers;
    pool->has_caller_cpus = sched_getaffinity(0, sizeof pool->caller_cpus, &pool->caller_cpus) == 0;
    if (!pool->has_caller_cpus) return;
    clockid_t clock;
    int here = pool->shares_cores ? -1 : sched_getcpu();
    pthread_mutex_lock(&pool->trading);
    caller->thread = pthread_self();
    caller->clock = pthread_getcpuclockid(caller->thread, &clock) == 0 ? clock : CLOCK_MONOTONIC;
    for (Worker *other = caller + 1; other < caller + pool->active && caller->cpu != here; other++) {
        if (other->cpu != here) continue;
        swap_cpus(caller, other);
        pin(other->thread, other->cpu);
    }
    caller->is_needed = true;
    pthread_mutex_unlock(&pool->trading);
    pin_self(caller);
}

/* Or every thread that the caller starts later would inherit the one core. */
void pool_leave(Pool *pool) {
    if (!pool->has_caller_cpus) return;
    pthread_mutex_lock(&pool->trading);
    pool->workers[0].is_needed = false;
    pthread_mutex_unlock(&pool->trading);
    sched_setaffinity(0, sizeof pool->caller_cpus, &pool->caller_cpus);
}

void pool_may_block(Pool *pool, bool may_block) { pool->may_block = may_block; }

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
    for (Wait wait = {0}; atomic_load(&pool->unfinished) > 0;) relax(pool, pool->workers, &wait);
}
