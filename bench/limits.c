/* What the machine can do at best, on as many threads as Gantry uses. */
#include "bench/probe.h"

#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_THREADS = 1024, LINE = 64, ROUNDS = 4000000, CHAINS = 12 };

#define MEMORY_BYTES ((size_t)1 << 30)

typedef struct share {
    const char *memory;
    size_t bytes;
    size_t streams;
    size_t lookahead; /* in bytes; 0 for no prefetch */
    uint64_t checksum;
} share;

/* Memory moves a line at a time, so one word of each is enough. */
static void *read_share(void *context)
{
    share *own = context;
    const share job = *own;
    /* An odd number of lines keeps the streams in different cache sets. */
    size_t length = (((job.bytes - job.lookahead) / job.streams / LINE - 1) | 1) * LINE;
    uint64_t checksum = 0;
    for (size_t offset = 0; offset < length; offset += LINE) {
        for (size_t stream = 0; stream < job.streams; stream++) {
            const char *line = job.memory + stream * length + offset;
            uint64_t word;
            memcpy(&word, line, sizeof word);
            checksum ^= word;
            if (job.lookahead > 0) {
                __builtin_prefetch(line + job.lookahead);
            }
        }
    }
    own->checksum = checksum;
    return NULL;
}

/* The median of three, since a shared machine has lucky moments that no longer run sees. */
static double median_seconds(void *(*work)(void *), share *shares, int threads)
{
    double taken[3];
    for (int trial = 0; trial < 3; trial++) {
        pthread_t team[MAX_THREADS];
        double start = seconds_now();
        for (int i = 1; i < threads; i++) {
            if (pthread_create(&team[i], NULL, work, &shares[i]) != 0) {
                require(gantry_fail(GANTRY_ERROR_MEMORY, "cannot start a thread"));
            }
        }
        work(&shares[0]);
        for (int i = 1; i < threads; i++) {
            pthread_join(team[i], NULL);
        }
        taken[trial] = seconds_now() - start;
    }
    return fmax(fmin(taken[0], taken[1]), fmin(fmax(taken[0], taken[1]), taken[2]));
}

static double read_bandwidth(share *shares, int threads)
{
    float *memory = random_floats(MEMORY_BYTES / sizeof(float));
    size_t bytes = MEMORY_BYTES / (size_t)threads / LINE * LINE;
    double best = 0;
    for (size_t streams = 1; streams <= 16; streams *= 2) {
        for (size_t lookahead = 0; lookahead <= 4096; lookahead += 4096) {
            for (int i = 0; i < threads; i++) {
                shares[i] =
                    (share){(char *)memory + (size_t)i * bytes, bytes, streams, lookahead, 0};
            }
            double rate = (double)MEMORY_BYTES / median_seconds(read_share, shares, threads);
            best = rate > best ? rate : best;
        }
    }
    free(memory);
    return best;
}

#ifdef __x86_64__
/* Runs CHAINS independent copies of an instruction, ROUNDS times. */
#define DEFINE_PEAK(name, instruction, registers)                                                  \
    static void *name(void *context)                                                               \
    {                                                                                              \
        int rounds = ROUNDS;                                                                       \
        __asm__ volatile("vzeroall\n1:\n.irp i,0,1,2,3,4,5,6,7,8,9,10,11\n" instruction            \
                         " %%" registers "14, %%" registers "15, %%" registers "\\i\n.endr\n"      \
                         "dec %0\njnz 1b\nvzeroall"                                                \
                         : "+r"(rounds)                                                            \
                         :                                                                         \
                         : "cc", "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7",   \
                           "xmm8", "xmm9", "xmm10", "xmm11", "xmm12", "xmm13", "xmm14", "xmm15");  \
        return context;                                                                            \
    }

DEFINE_PEAK(int8_avx512, "vpdpbusd", "zmm")
DEFINE_PEAK(f32_avx512, "vfmadd231ps", "zmm")
DEFINE_PEAK(int8_avx2, "vpmaddubsw", "ymm")
DEFINE_PEAK(f32_avx2, "vfmadd231ps", "ymm")

/* For the instruction set that the CPU device's description names. */
static void print_peaks(const char *description, share *shares, int threads)
{
    bool wide = strstr(description, "(avx512)") || strstr(description, "(amx)");
    if (wide || strstr(description, "(avx2)")) {
        double operations = 2.0 * ROUNDS * CHAINS * threads * (wide ? 64 : 32);
        printf("int8_ops_per_s %g\n",
               operations / median_seconds(wide ? int8_avx512 : int8_avx2, shares, threads));
        printf("f32_ops_per_s %g\n",
               operations / 4 / median_seconds(wide ? f32_avx512 : f32_avx2, shares, threads));
    }
}
#endif

void probe_limits(gantry_runtime *runtime)
{
    static share shares[MAX_THREADS];
    const gantry_runtime_info *info = NULL;
    require(gantry_runtime_describe(runtime, &info));
    int threads = info->threads < MAX_THREADS ? info->threads : MAX_THREADS;
    printf("threads %d\n", threads);
    printf("read_bytes_per_s %g\n", read_bandwidth(shares, threads));
#ifdef __x86_64__
    print_peaks(info->devices[0]->capabilities->description, shares, threads);
#endif
}
