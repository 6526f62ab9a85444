/* The kernel dialect in CUDA C++. It includes no headers, so it needs no toolkit beside NVRTC. */

typedef signed char i8;
typedef short i16;
typedef int i32;
typedef long long i64;
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned u32;
typedef unsigned long long u64;
typedef float f32;
typedef double f64;
typedef uint2 words2;
typedef uint4 words4;
typedef float4 floats4;
typedef char *address;

struct Arguments {
    address at[ARGUMENT_COUNT];
};

#define FUNCTION static __device__ __forceinline__
#define STRUCT(name) struct name
#define GIVEN(type) const type & /* a copy of a large struct can end up in memory */
#define KERNEL                                                                                     \
    extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT_BLOCKS)                         \
        KERNEL_NAME(Arguments arguments)
#define SHARED(type, name, count) __shared__ __align__(16) type name[count];
#define ENTER_KERNEL SHARED_ARRAYS start_next_kernel(!IS_BRIEF)
#define UNROLL _Pragma("unroll")
#define NO_UNROLL _Pragma("unroll 1")

/* The masks tell the compiler that these are not negative, which makes their divisions cheap. */
#define THREAD ((i32)(threadIdx.x & 0x3ff))
#define TEAM (__shfl_sync(0xffffffffu, THREAD / 32, 0) & 31) /* known to be alike in a warp */
#define BLOCK_X ((i32)(blockIdx.x & 0x3fffffff))
#define BLOCK_Y ((i32)(blockIdx.y & 0xffff))
#define BLOCKS_X ((i32)gridDim.x)

#define TO(type, x) ((type)(x))
#define ADVANCE(base, bytes) ((base) + (bytes))
#define READ(type, base, i) (((const type *)(base))[i])
#define READ_CONSTANT(type, base, i) __ldg((const type *)(base) + (i))
#define WRITE(type, base, i, x) (((type *)(base))[i] = (type)(x))

#define synchronize() __syncthreads()
#define shuffle_xor(x, mask) __shfl_xor_sync(0xffffffffu, x, mask)
#define make_floats4 make_float4
#define f32_bits __float_as_uint
#define f32_from_bits __uint_as_float
#define f64_from_bits __longlong_as_double
#define quick_divide __fdividef
#define byte_of(word, i) __byte_perm(word, 0u, 0x4440 + (i))
#define signed_byte(word, i) ((i32)(i8)((word) >> (8 * (i))))
#define pack_bytes(a, b, c, d) __byte_perm(__byte_perm(a, b, 0x40), __byte_perm(c, d, 0x40), 0x5410)

/* From sm_90 on, a kernel starts while earlier ones still run. Until wait_for_inputs() it may read
 * only constants and sizes and write nothing. Some thread must call it, or later kernels would not
 * wait for the earlier ones either. */
FUNCTION void start_next_kernel(bool now)
{
#if __CUDA_ARCH__ >= 900
    if (now) {
        asm volatile("griddepcontrol.launch_dependents;");
    }
#endif
}

FUNCTION void wait_for_inputs()
{
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
    start_next_kernel(IS_BRIEF);
}

FUNCTION f32 f16_from_bits(u32 bits)
{
    f32 x;
    asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"((u16)bits));
    return x;
}

FUNCTION u32 f16_bits(f32 x)
{
    u16 bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
    return bits;
}

FUNCTION i32 dot_bytes(u32 unsigned_bytes, u32 signed_bytes, i32 sum)
{
    asm("dp4a.u32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(unsigned_bytes), "r"(signed_bytes));
    return sum;
}

/* Weights are read once, so they are the first to leave the L2 cache. Their loads are volatile, to
 * stay where they are written: ahead of waits and of other work. */
#if __CUDA_ARCH__ >= 800
#define STREAM_HINT ".L2::cache_hint"
#define STREAM_POLICY(operand) ", " operand ";"
#else
#define STREAM_HINT ""
#define STREAM_POLICY(operand) ";"
#endif

FUNCTION u64 evict_first()
{
    u64 policy = 0;
#if __CUDA_ARCH__ >= 800
    asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
#endif
    return policy;
}

FUNCTION words4 stream_words4(address from)
{
    words4 v;
    asm volatile("ld.global.L1::no_allocate" STREAM_HINT ".L2::128B.v4.u32 {%0, %1, %2, %3}, "
                 "[%4]" STREAM_POLICY("%5")
                 : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w)
                 : "l"(from), "l"(evict_first()));
    return v;
}

FUNCTION words2 stream_words2(address from)
{
    words2 v;
    asm volatile("ld.global" STREAM_HINT ".v2.u32 {%0, %1}, [%2]" STREAM_POLICY("%3")
                 : "=r"(v.x), "=r"(v.y)
                 : "l"(from), "l"(evict_first()));
    return v;
}

#define STREAM_SCALAR(name, type)                                                                  \
    FUNCTION u32 name(address from)                                                                \
    {                                                                                              \
        u32 word;                                                                                  \
        asm volatile("ld.global" STREAM_HINT "." type " %0, [%1]" STREAM_POLICY("%2")              \
                     : "=r"(word)                                                                  \
                     : "l"(from), "l"(evict_first()));                                             \
        return word;                                                                               \
    }

STREAM_SCALAR(stream_word, "u32")
STREAM_SCALAR(stream_half, "u16")

FUNCTION void prefetch_line(address from)
{
    asm volatile("prefetch.global.L2 [%0];" ::"l"(from));
}

/* Into the L2 cache. Called by a whole team, with multiples of 16. */
FUNCTION void prefetch_bytes(address from, i32 bytes)
{
#if __CUDA_ARCH__ >= 900
    if (THREAD % 32 == 0) {
        asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(from), "r"(bytes));
    }
#endif
}
