#include "plugins/cpu/isa.h"

#include <strings.h>

static bool always(void)
{
    return true;
}

#ifdef __x86_64__
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>

/* The bits that an instruction set needs. Not __builtin_cpu_supports, which brings a constructor.
 */
static bool has_features(unsigned saved_registers, unsigned extended_b, unsigned extended_c)
{
    const unsigned basic = bit_OSXSAVE | bit_AVX | bit_FMA | bit_F16C;
    unsigned a = 0;
    unsigned b = 0;
    unsigned c = 0;
    unsigned d = 0;
    if (!__get_cpuid(1, &a, &b, &c, &d) || (c & basic) != basic) {
        return false;
    }
    __asm__ volatile("xgetbv" : "=a"(a), "=d"(d) : "c"(0));
    return (a & saved_registers) == saved_registers && __get_cpuid_count(7, 0, &a, &b, &c, &d) &&
           (b & extended_b) == extended_b && (c & extended_c) == extended_c;
}

enum { SAVES_YMM = 0x06, SAVES_ZMM = 0xe6 };

static bool has_avx2(void)
{
    return has_features(SAVES_YMM, bit_AVX2, 0);
}

static bool has_avx512(void)
{
    return has_features(SAVES_ZMM,
                        bit_AVX2 | bit_AVX512F | bit_AVX512DQ | bit_AVX512BW | bit_AVX512VL,
                        bit_AVX512VNNI);
}

/* Linux gives a process the tile registers only on request, since they enlarge its signal frames.
 */
static bool has_amx(void)
{
    enum { TILES_AND_BF16 = 1 << 24 | 1 << 22, REQUEST_PERMISSION = 0x1023, TILE_DATA = 18 };
    unsigned unused = 0;
    unsigned d = 0;
    return has_avx512() && __get_cpuid_count(7, 0, &unused, &unused, &unused, &d) &&
           (d & TILES_AND_BF16) == TILES_AND_BF16 &&
           syscall(SYS_arch_prctl, REQUEST_PERMISSION, TILE_DATA) == 0;
}
#elif defined(__aarch64__)
#include <sys/auxv.h>

/* All have NEON, and the baseline uses it. These kernels also need Armv8.2's dot products. */
static bool has_dot_products(void)
{
    return getauxval(AT_HWCAP) & HWCAP_ASIMDDP;
}
#endif

/* The best comes first. */
static const cpu_isa isas[] = {
#ifdef __x86_64__
    {"amx", has_amx, cpu_add_kernels_amx, 56, 256},
    {"avx512", has_avx512, cpu_add_kernels_avx512, 56, 176},
    {"avx2", has_avx2, cpu_add_kernels_avx2, 28, 56},
#elif defined(__aarch64__)
    {"neon", has_dot_products, cpu_add_kernels_neon, 16, 48},
#endif
    {"baseline", always, cpu_add_kernels_baseline, 8, 6}};

gantry_status cpu_choose_isa(const gantry_host *host, const cpu_isa **isa)
{
    const char *wanted = host->setting(host, "ISA");
    for (size_t i = 0; i < sizeof isas / sizeof *isas; i++) {
        if (wanted && strcasecmp(wanted, isas[i].name) != 0) {
            continue;
        }
        if (isas[i].available()) {
            *isa = &isas[i];
            return GANTRY_OK;
        }
        if (wanted) {
            return host->fail(GANTRY_ERROR_SETTING, "GANTRY_CPU_ISA: this processor lacks %s",
                              isas[i].name);
        }
    }
    return host->fail(GANTRY_ERROR_SETTING, "GANTRY_CPU_ISA: \"%s\" is not " CPU_ISA_NAMES, wanted);
}
