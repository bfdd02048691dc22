/* Lets the process outlive a mapped file that is truncated, or whose disk is gone. */
#define _GNU_SOURCE
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdint.h>
#include <sys/mman.h>
#include <unistd.h>

#include "edgellm.h"

static atomic_int count;
static uintptr_t page_bytes;

/* The page becomes zeros, so that the step can end. Its caller sees the count, and throws the result away. */
static void replace_page(int number, siginfo_t *info, void *context) {
    (void)context;
    void *page = (void *)((uintptr_t)info->si_addr & ~(page_bytes - 1));
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED;
    atomic_fetch_add(&count, 1);
    if (info->si_code != BUS_ADRERR || mmap(page, page_bytes, PROT_READ, flags, -1, 0) == MAP_FAILED) {
        signal(number, SIG_DFL);
        raise(number);
    }
}

static void install(void) {
    page_bytes = (uintptr_t)sysconf(_SC_PAGESIZE);
    sigaction(SIGBUS, &(struct sigaction){.sa_sigaction = replace_page, .sa_flags = SA_SIGINFO}, NULL);
}

EXPORT int edgellm_bus_errors(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, install);
    return atomic_load(&count);
}
