/* Makes one allocation fail, if Gantry's own code asks for it. Drivers and hwloc are spared: how
 * they meet a shortage is not Gantry's to promise. */
#include "endure.h"

#include <dlfcn.h>
#include <errno.h>
#include <link.h>
#include <pthread.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

static long left;

long fail_allocation(long nth)
{
    return __atomic_exchange_n(&left, nth, __ATOMIC_SEQ_CST);
}

/* ThreadSanitizer calls these functions before it can stand a stranger's. */
#ifndef __SANITIZE_THREAD__

static int holds_address(struct dl_phdr_info *library, size_t size, void *address)
{
    (void)size;
    const char *name = strrchr(library->dlpi_name, '/');
    bool is_own = name && (strncmp(name, "/libgantry", 10) == 0 || !strncmp(name, "/gantry-", 8));
    for (int i = 0; is_own && i < library->dlpi_phnum; i++) {
        const ElfW(Phdr) *segment = &library->dlpi_phdr[i];
        if ((uintptr_t)address - library->dlpi_addr - segment->p_vaddr < segment->p_memsz) {
            return 1;
        }
    }
    return 0;
}

/* These run before AddressSanitizer is ready. */
#define EARLY __attribute__((no_sanitize("address", "undefined")))

EARLY static bool fails(void *caller)
{
    if (__atomic_load_n(&left, __ATOMIC_SEQ_CST) <= 0 || !dl_iterate_phdr(holds_address, caller) ||
        __atomic_sub_fetch(&left, 1, __ATOMIC_SEQ_CST) != 0) {
        return false;
    }
    errno = ENOMEM;
    return true;
}

/* NOLINTBEGIN(bugprone-macro-parentheses, readability-inconsistent-declaration-parameter-name) */
#define FAILING(type, name, failure, parameters, arguments)                                        \
    EARLY GANTRY_API type name parameters                                                          \
    {                                                                                              \
        static __typeof__(name) *real;                                                             \
        real = real ? real : (__typeof__(real))dlsym(RTLD_NEXT, #name);                            \
        return fails(__builtin_return_address(0)) ? failure : real arguments;                      \
    }

FAILING(void *, malloc, NULL, (size_t bytes), (bytes))
FAILING(void *, calloc, NULL, (size_t count, size_t size), (count, size))
FAILING(void *, realloc, NULL, (void *old, size_t bytes), (old, bytes))
FAILING(void *, reallocarray, NULL, (void *old, size_t count, size_t size), (old, count, size))
FAILING(void *, aligned_alloc, NULL, (size_t alignment, size_t bytes), (alignment, bytes))
FAILING(char *, strdup, NULL, (const char *text), (text))
FAILING(FILE *, open_memstream, NULL, (char **text, size_t *size), (text, size))
FAILING(void *, tsearch, NULL, (const void *key, void **root, __compar_fn_t compare),
        (key, root, compare))
FAILING(void *, mmap, MAP_FAILED,
        (void *address, size_t bytes, int access, int flags, int file, off_t start),
        (address, bytes, access, flags, file, start))
FAILING(int, pthread_create, EAGAIN,
        (pthread_t * thread, const pthread_attr_t *how, void *(*run)(void *), void *argument),
        (thread, how, run, argument))
/* NOLINTEND(bugprone-macro-parentheses, readability-inconsistent-declaration-parameter-name) */

#endif
