/* A strict stand-in for the matmul interface of Rockchip's librknnrt.so 2.3.2. It is not an NPU.
 *
 * It is written from the interface's public description, and shares nothing with the code that it tests. Each buffer has
 * a copy for the host and one for the device, which only a sync of the original joins. What a board would answer with
 * an error gets one; what would crash or corrupt a board aborts.
 *
 * RKNN_STAND_IN holds one fault, or @ and the name of a file that may. It is read at every call:
 *   allocation N   allocations fail from the Nth on          create N   so do contexts
 *   run N          runs time out from the Nth on             crash N    the Nth run ends the process
 *   zeros N CORE   from the Nth run on, that core gives 0    stale N    from the Nth run on, C is not written
 *   random P SEED  P in 100 allocations and contexts fail     domain D   allocations fail in that domain
 *   flip N         from the Nth run on, a bit of the last result of a batch of 128 is wrong
 */
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { FAILED = -1, TIMED_OUT = -2, NO_MEMORY = -4, BAD_PARAMETER = -5 };
enum { INT8_TO_INT32 = 2, ELEMENT_I8 = 2, ELEMENT_I32 = 6, NATIVE = 1, ALIVE = 0x4E5055 };

typedef struct {
    int32_t M, K, N, type;
    int16_t B_layout, B_quant_type, AC_layout, AC_quant_type;
    int32_t iommu_domain_id;
    int16_t group_size;
    int8_t reserved[34];
} Info;

typedef struct {
    char name[256];
    uint32_t n_dims, dims[16], size;
    int32_t type;
} Attribute;

typedef struct {
    void *virt_addr;
    uint64_t phys_addr;
    int32_t fd, offset;
    uint32_t size, flags;
    void *priv_data;
} Memory;

_Static_assert(sizeof(Info) == 64 && sizeof(Attribute) == 332 && sizeof(Memory) == 40, "the interface's sizes");

typedef struct {
    int alive, mask, buffers;
    atomic_int is_running;
    Info info;
    Attribute attributes[3];
    struct Allocation *bound[3];
} Context;

/* Neither it nor a context is ever freed, so that a later use is seen. */
typedef struct Allocation {
    Memory memory;
    int alive;
    Context *owner;
    void *device;
    void *as_synced; /* a result's host copy, which nobody may write */
} Allocation;

/* For the tests. */
atomic_int stand_in_runs[3], stand_in_all_runs, stand_in_allocations, stand_in_creations, stand_in_alive;
atomic_int stand_in_runs_by_tokens[257], stand_in_runs_by_domain[16];
static atomic_int creating;

static void require(int condition, const char *rule) {
    if (condition) return;
    fprintf(stderr, "stand-in librknnrt: %s\n", rule);
    abort();
}

/* Returns how many of its two numbers the fault has, or -1 if it is of another kind. */
static int read_fault(const char *kind, int *first, int *second) {
    const char *fault = getenv("RKNN_STAND_IN");
    char named[16], line[64] = "";
    if (fault && fault[0] == '@') {
        FILE *file = fopen(fault + 1, "r");
        fault = file ? fgets(line, sizeof line, file) : NULL;
        if (file) fclose(file);
    }
    int found = fault ? sscanf(fault, "%15s %d %d", named, first, second) : 0;
    return found >= 1 && !strcmp(named, kind) ? found - 1 : -1;
}

static int has_fault(const char *kind, int count, int core) {
    int from = 0, on_core = core;
    return read_fault(kind, &from, &on_core) >= 0 && count >= from && on_core == core;
}

static int is_refused(const Info *info) {
    int number = 0, seed = 0;
    if (read_fault("domain", &number, &seed) > 0) return info->iommu_domain_id == number;
    if (read_fault("random", &number, &seed) <= 0) return 0;
    uint32_t bits = (uint32_t)(stand_in_allocations + stand_in_creations) * 2654435761u + (uint32_t)seed * 40503u;
    for (int round = 0; round < 2; round++) bits = (bits ^ bits >> 15) * 2246822519u;
    return (int)((bits >> 8) % 100) < number;
}

static int is_zero(const void *bytes, size_t count) {
    while (count--)
        if (((const char *)bytes)[count]) return 0;
    return 1;
}

static Context *context_of(uint64_t handle) {
    Context *context = (Context *)(uintptr_t)handle;
    require(context && context->alive == ALIVE, "no such context");
    return context;
}

static Allocation *allocation_of(Memory *memory) {
    require(memory && ((Allocation *)memory)->alive == ALIVE, "no such buffer");
    return (Allocation *)memory;
}

int rknn_matmul_create(uint64_t *handle, Info *info, Attribute attributes[3]) {
    require(is_zero(attributes, 3 * sizeof(Attribute)), "the attributes were not zeroed");
    require(!atomic_exchange(&creating, 1), "contexts are created from two threads");
    uint32_t M = info->M, K = info->K, N = info->N;
    int is_plain = !info->B_quant_type && !info->AC_quant_type && !info->group_size && is_zero(info->reserved, 34);
    int is_native = info->type == INT8_TO_INT32 && info->B_layout == NATIVE && info->AC_layout == NATIVE;
    int fits = M && M <= 256 && K && K <= 4096 && K % 32 == 0 && N && N <= 4096 && N % 32 == 0;
    int status = is_plain && is_native && fits && (uint32_t)info->iommu_domain_id < 16 ? 0 : BAD_PARAMETER;
    if (has_fault("create", ++stand_in_creations, 0) || is_refused(info)) status = NO_MEMORY;
    if (!status) {
        attributes[0] = (Attribute){"A", 3, {K / 16, M, 16}, M * K, ELEMENT_I8};
        attributes[1] = (Attribute){"B", 4, {N / 32, K / 32, 32, 32}, K * N, ELEMENT_I8};
        attributes[2] = (Attribute){"C", 3, {N / 4, M, 4}, M * N * 4, ELEMENT_I32};
        Context *context = calloc(1, sizeof *context);
        context->alive = ALIVE, context->info = *info;
        memcpy(context->attributes, attributes, sizeof context->attributes);
        *handle = (uintptr_t)context;
        stand_in_alive++;
    }
    creating = 0;
    return status;
}

int rknn_matmul_set_core_mask(uint64_t handle, int mask) {
    if (mask != 0 && mask != 1 && mask != 2 && mask != 4) return BAD_PARAMETER;
    context_of(handle)->mask = mask;
    return 0;
}

Memory *rknn_create_mem(uint64_t handle, uint32_t size) {
    Context *context = context_of(handle);
    if (has_fault("allocation", ++stand_in_allocations, 0) || is_refused(&context->info) || !size || size >= 128 << 20) return NULL;
    Allocation *allocation = calloc(1, sizeof *allocation);
    allocation->memory = (Memory){.size = size, .fd = open("/dev/null", O_RDONLY | O_CLOEXEC)};
    require(allocation->memory.fd >= 0, "out of descriptors");
    allocation->memory.virt_addr = memset(aligned_alloc(64, (size + 63) / 64 * 64), 0x55, size);
    allocation->device = memset(malloc(size), 0x33, size);
    allocation->alive = ALIVE, allocation->owner = context;
    context->buffers++, stand_in_alive++;
    return &allocation->memory;
}

int rknn_matmul_set_io_mem(uint64_t handle, Memory *memory, Attribute *attribute) {
    Context *context = context_of(handle);
    Allocation *allocation = allocation_of(memory);
    int which = attribute->name[0] - 'A';
    if (which < 0 || which > 2 || memcmp(attribute, &context->attributes[which], sizeof *attribute)) return BAD_PARAMETER;
    if (memory->size < attribute->size) return BAD_PARAMETER;
    if (allocation->owner->info.iommu_domain_id != context->info.iommu_domain_id) return BAD_PARAMETER;
    if (which == 1) require(!memcmp(memory->virt_addr, allocation->device, memory->size), "B is bound before it is synced");
    if (which == 2 && !allocation->as_synced)
        allocation->as_synced = memcpy(malloc(memory->size), memory->virt_addr, memory->size);
    context->bound[which] = allocation;
    return 0;
}

int rknn_mem_sync(uint64_t handle, Memory *memory, int direction) {
    Allocation *allocation = allocation_of(memory);
    if (context_of(handle)->info.iommu_domain_id != allocation->owner->info.iommu_domain_id) return TIMED_OUT;
    if (direction < 1 || direction > 3) return BAD_PARAMETER;
    if (allocation->as_synced) require(!memcmp(allocation->as_synced, memory->virt_addr, memory->size), "the host wrote to C");
    if (direction & 1) memcpy(allocation->device, memory->virt_addr, memory->size);
    if (direction & 2 && allocation->as_synced) memcpy(allocation->as_synced, allocation->device, memory->size);
    if (direction & 2) memcpy(memory->virt_addr, allocation->device, memory->size);
    return 0;
}

/* C[m, n] is the sum over k of A[m, k] B[k, n]. */
static void compute(int M, int K, int N, const int8_t *A, const int8_t *B, int32_t *C) {
    int16_t *a = malloc((size_t)M * K * sizeof *a), b[4][4096];
    for (int m = 0; m < M; m++)
        for (int k = 0; k < K; k++) a[m * K + k] = A[((k / 16) * M + m) * 16 + k % 16];
    for (int n = 0; n < N; n += 4) {
        for (int j = 0; j < 4; j++)
            for (int k = 0; k < K; k += 32)
                for (int i = 0; i < 32; i++) b[j][k + i] = B[((n / 32) * (K / 32) + k / 32) * 1024 + (n + j) % 32 * 32 + i];
        for (int m = 0; m < M; m++) {
            int32_t sums[4] = {0};
            for (int k = 0; k < K; k++)
                for (int j = 0; j < 4; j++) sums[j] += a[m * K + k] * b[j][k];
            memcpy(&C[((n / 4) * M + m) * 4], sums, sizeof sums);
        }
    }
    free(a);
}

int rknn_matmul_run(uint64_t handle) {
    Context *context = context_of(handle);
    require(context->mask, "a run names no core");
    for (int which = 0; which < 3; which++)
        if (!context->bound[which]) return FAILED;
    for (int which = 0; which < 3; which++) allocation_of(&context->bound[which]->memory);
    int core = context->mask / 2, count = ++stand_in_all_runs, M = context->info.M, N = context->info.N;
    require(!has_fault("crash", count, core), "a crash was asked for");
    if (has_fault("run", count, core)) return TIMED_OUT;
    require(!atomic_exchange(&context->is_running, 1), "two jobs on one context");
    int32_t *C = context->bound[2]->device;
    if (has_fault("zeros", count, core))
        memset(C, 0, (size_t)M * N * sizeof *C);
    else if (!has_fault("stale", count, core))
        compute(M, context->info.K, N, context->bound[0]->device, context->bound[1]->device, C);
    if (M == 128 && has_fault("flip", count, core)) C[M * N - 1] ^= 1;
    stand_in_runs[core]++;
    stand_in_runs_by_tokens[M]++;
    stand_in_runs_by_domain[context->info.iommu_domain_id]++;
    context->is_running = 0;
    return 0;
}

int rknn_destroy_mem(uint64_t handle, Memory *memory) {
    Allocation *allocation = allocation_of(memory);
    require(context_of(handle) == allocation->owner, "a buffer is destroyed by another context");
    close(memory->fd);
    free(memory->virt_addr), free(allocation->device), free(allocation->as_synced);
    allocation->alive = 0, allocation->owner->buffers--, stand_in_alive--;
    return 0;
}

int rknn_matmul_destroy(uint64_t handle) {
    Context *context = context_of(handle);
    require(!context->buffers, "a context is destroyed before its buffers");
    context->alive = 0, stand_in_alive--;
    return 0;
}
