/* The kernel dialect in OpenCL C 1.2, without extensions other than f64. Where SHUFFLE_WIDTH is
 * 32, the compiler is NVIDIA's, which takes inline PTX. */

#pragma OPENCL FP_CONTRACT OFF

typedef char i8;
typedef short i16;
typedef int i32;
typedef long i64;
typedef uchar u8;
typedef ushort u16;
typedef uint u32;
typedef ulong u64;
typedef float f32;
#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
typedef double f64;
#endif
typedef uint2 words2;
typedef uint4 words4;
typedef float4 floats4;
typedef __global char *address;

typedef struct {
    address at[ARGUMENT_COUNT];
} Arguments;

/* Each address arrives as a buffer and an offset. */
#define DECLARE_ARGUMENT(i) address buffer##i, u64 offset##i
#define JOIN_ARGUMENT(i) buffer##i + offset##i

#define FUNCTION static inline __attribute__((always_inline))
#define STRUCT(name)                                                                               \
    typedef struct name name;                                                                      \
    struct name
#define GIVEN(type) type
#define KERNEL                                                                                     \
    __kernel __attribute__((reqd_work_group_size(THREADS, 1, 1))) void KERNEL_NAME(                \
        EACH_ARGUMENT(DECLARE_ARGUMENT))
#define SHARED(type, name, count) __local type name[count] __attribute__((aligned(16)));
#define ENTER_KERNEL SHARED_ARRAYS Arguments arguments = {{EACH_ARGUMENT(JOIN_ARGUMENT)}}
#define UNROLL _Pragma("unroll")
#define NO_UNROLL _Pragma("unroll 1")

/* The masks tell the compiler that these are not negative, which makes their divisions cheap. */
#define THREAD ((i32)(get_local_id(0) & 0x3ff))
#define TEAM (THREAD / 32)
#define BLOCK_X ((i32)(get_group_id(0) & 0x3fffffff))
#define BLOCK_Y ((i32)(get_group_id(1) & 0xffff))
#define BLOCKS_X ((i32)get_num_groups(0))

#define TO(type, x) ((type)(x))
#define ADVANCE(base, bytes) ((base) + (bytes))
#define READ(type, base, i) (((__global const type *)(base))[i])
#define READ_CONSTANT READ
#define WRITE(type, base, i, x) (((__global type *)(base))[i] = (type)(x))

#define synchronize() barrier(CLK_LOCAL_MEM_FENCE)
#define wait_for_inputs()
#define make_floats4(x, y, z, w) ((float4)(x, y, z, w))
#define f32_bits(x) as_uint(x)
#define f32_from_bits(bits) as_float(bits)
#define f64_from_bits(bits) as_double(bits)
#define quick_divide native_divide
#define byte_of(word, i) (((word) >> (8 * (i))) & 255u)
#define signed_byte(word, i) ((i32)(i8)((word) >> (8 * (i))))
#define pack_bytes(a, b, c, d) as_uint((uchar4)((u8)(a), (u8)(b), (u8)(c), (u8)(d)))
#define stream_words4(from) READ(words4, from, 0)
#define stream_words2(from) READ(words2, from, 0)
#define stream_word(from) READ(u32, from, 0)
#define prefetch_bytes(from, bytes)
#define prefetch_line(from)

FUNCTION f32 f16_from_bits(u32 bits)
{
    u16 stored = (u16)bits;
    return vload_half(0, (const half *)&stored);
}

FUNCTION u32 f16_bits(f32 x)
{
    u16 stored;
    vstore_half_rte(x, 0, (half *)&stored);
    return stored;
}

#if SHUFFLE_WIDTH == 32
FUNCTION __attribute__((overloadable)) u32 shuffle_xor(u32 x, i32 mask)
{
    __asm__ volatile("shfl.sync.bfly.b32 %0, %0, %1, 31, -1;" : "+r"(x) : "r"(mask));
    return x;
}

FUNCTION __attribute__((overloadable)) f32 shuffle_xor(f32 x, i32 mask)
{
    return as_float(shuffle_xor(as_uint(x), mask));
}

FUNCTION __attribute__((overloadable)) f64 shuffle_xor(f64 x, i32 mask)
{
    return as_double((words2)(shuffle_xor(as_uint2(x).x, mask), shuffle_xor(as_uint2(x).y, mask)));
}

FUNCTION i32 dot_bytes(u32 unsigned_bytes, u32 signed_bytes, i32 sum)
{
    __asm__("dp4a.u32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(unsigned_bytes), "r"(signed_bytes));
    return sum;
}
#else
#define shuffle_xor(x, mask) (x) /* never reached */

FUNCTION i32 dot_bytes(u32 unsigned_bytes, u32 signed_bytes, i32 sum)
{
    int4 products = convert_int4(as_uchar4(unsigned_bytes)) * convert_int4(as_char4(signed_bytes));
    return sum + products.x + products.y + products.z + products.w;
}
#endif
