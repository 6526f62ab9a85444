/* Chooses the instruction set. */
#ifndef CPU_ISA_H
#define CPU_ISA_H

#include "plugins/cpu/kernels/kernels.h"

#if defined(__x86_64__)
#define CPU_ISA_NAMES "amx, avx512, avx2 or baseline"
#elif defined(__aarch64__)
#define CPU_ISA_NAMES "neon or baseline"
#else
#define CPU_ISA_NAMES "baseline"
#endif

typedef struct cpu_isa {
    const char *name;
    bool (*available)(void);
    void (*add_kernels)(cpu_kernels *kernels);
    /* What a typical core's matmul does in a cycle. */
    int f32_flops;
    int int8_flops;
} cpu_isa;

/* The one that the ISA setting names, or else the best that the processor has. */
gantry_status cpu_choose_isa(const gantry_host *host, const cpu_isa **isa);

#endif
