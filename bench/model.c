/* A model's size, and what decoding with it allocates: this file stands in front of the C library's
 * allocators. */
#include "bench/probe.h"

#include <dlfcn.h>
#include <gantry/models.h>
#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

enum { TOKENS = 64 };

static atomic_long allocations;

/* Sanitizers have an allocator of their own, which must come first. */
#if defined(__has_feature)
#if __has_feature(address_sanitizer) || __has_feature(thread_sanitizer)
#define SANITIZED
#endif
#endif
#if !defined(SANITIZED) && !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
#define COUNT(result, name, parameters, ...)                                                       \
    GANTRY_API result name parameters                                                              \
    {                                                                                              \
        static __typeof__(name) *next;                                                             \
        if (!next) {                                                                               \
            *(void **)&next = dlsym(RTLD_NEXT, #name);                                             \
        }                                                                                          \
        allocations++;                                                                             \
        return next(__VA_ARGS__);                                                                  \
    }

COUNT(void *, malloc, (size_t size), size)
COUNT(void *, calloc, (size_t nmemb, size_t size), nmemb, size)
COUNT(void *, realloc, (void *ptr, size_t size), ptr, size)
COUNT(void *, aligned_alloc, (size_t alignment, size_t size), alignment, size)
COUNT(int, posix_memalign, (void **memptr, size_t alignment, size_t size), memptr, alignment, size)
COUNT(void *, mmap, (void *addr, size_t len, int prot, int flags, int fd, off_t offset), addr, len,
      prot, flags, fd, offset)
#endif

void probe_model(gantry_runtime *runtime, const char *model_path)
{
    gantry_model *model = NULL;
    gantry_session *session = NULL;
    gantry_sampler *sampler = NULL;
    gantry_sampler_options sampling = {sizeof sampling, .temperature = 1, .top_k = 40,
                                       .top_p = 0.9};
    require(gantry_model_open(model_path, &model));
    require(gantry_session_create(runtime, model, NULL, &session));
    require(gantry_plan_compile(gantry_session_plan(session)));
    require(gantry_sampler_create(gantry_model_describe(model)->vocabulary, &sampling, &sampler));
    long before = allocations;
    if (before == 0) {
        require(gantry_fail(GANTRY_ERROR_UNSUPPORTED, "this build cannot count allocations"));
    }
    int32_t token = 0;
    for (int i = 0; i < TOKENS; i++) {
        const float *logits = NULL;
        require(gantry_session_append(session, &token, 1, &logits));
        require(gantry_sampler_pick(sampler, logits, &token));
    }
    long during = allocations - before;
    printf("allocations %ld\n", during);
    printf("weight_bytes %" PRIu64 "\n", gantry_model_describe(model)->weight_bytes);
    printf("parameters %" PRIu64 "\n", gantry_model_describe(model)->parameters);
    printf("layer_parameters %" PRIu64 "\n", gantry_model_describe(model)->layer_parameters);
    gantry_sampler_release(sampler);
    gantry_session_release(session);
    gantry_model_release(model);
}
