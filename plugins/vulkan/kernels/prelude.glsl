/* The kernel dialect in GLSL. Memory is reached through buffer device addresses. */

#extension GL_EXT_buffer_reference : require
#extension GL_EXT_control_flow_attributes : require
#extension GL_EXT_shader_explicit_arithmetic_types : require
#extension GL_EXT_spirv_intrinsics : require
#if SHUFFLE_WIDTH > 1
#extension GL_KHR_shader_subgroup_shuffle : require
#endif

#define i8 int8_t
#define i16 int16_t
#define i32 int
#define i64 int64_t
#define u8 uint8_t
#define u16 uint16_t
#define u32 uint
#define u64 uint64_t
#define f32 float
#define f64 double
#define words2 uvec2
#define words4 uvec4
#define floats4 vec4
#define address uint64_t

/* For each type, a pointer to it and its size. */
#define POINTER(name, type, bytes)                                                                 \
    layout(buffer_reference, std430, buffer_reference_align = bytes) buffer name##_pointer         \
    {                                                                                              \
        type value;                                                                                \
    };                                                                                             \
    const i64 name##_bytes = bytes;
POINTER(i8, i8, 1)
POINTER(u8, u8, 1)
POINTER(i16, i16, 2)
POINTER(u16, u16, 2)
POINTER(i32, i32, 4)
POINTER(u32, u32, 4)
POINTER(f32, f32, 4)
POINTER(i64, i64, 8)
POINTER(u64, u64, 8)
POINTER(f64, f64, 8)
POINTER(words2, words2, 8)
POINTER(words4, words4, 16)
POINTER(floats4, floats4, 16)

#define TO(type, x) type(x)
#define ADVANCE(base, bytes) ((base) + u64(i64(bytes)))
#define READ(type, base, i) type##_pointer(ADVANCE(base, i64(i) * type##_bytes)).value
#define READ_CONSTANT(type, base, i) type##_pointer(ADVANCE(base, i64(i) * type##_bytes)).value
#define WRITE(type, base, i, x) type##_pointer(ADVANCE(base, i64(i) * type##_bytes)).value = type(x)

struct Arguments {
    address at[ARGUMENT_COUNT];
};

layout(push_constant) uniform Pushed
{
    address at[ARGUMENT_COUNT <= PUSHED_ARGUMENTS ? ARGUMENT_COUNT : 1];
}
pushed;

#if ARGUMENT_COUNT <= PUSHED_ARGUMENTS
#define ARGUMENT(i) pushed.at[i]
#else
#define ARGUMENT(i) READ(u64, pushed.at[0], i)
#endif

/* Without this execution mode, SignedZeroInfNanPreserve, a driver may take x != x for false. */
#define KEEP_NAN(bits) spirv_execution_mode(capabilities = [4466], 4461, bits);
#if KEEPS_NAN_32
KEEP_NAN(32)
#endif
#if KEEPS_NAN_64
KEEP_NAN(64)
#endif

layout(local_size_x = THREADS) in;

#define FUNCTION
#define STRUCT(name) struct name
#define GIVEN(type) type
#define KERNEL SHARED_ARRAYS void main()
#define SHARED(type, name, count) shared type name[count];
#define ENTER_KERNEL Arguments arguments = {{EACH_ARGUMENT(ARGUMENT)}}
#define UNROLL [[unroll]]
#define NO_UNROLL [[dont_unroll]]

/* The masks tell the compiler that these are not negative, which makes their divisions cheap. */
#if SHUFFLE_WIDTH > 1
#define THREAD                                                                                     \
    i32((gl_SubgroupID * SHUFFLE_WIDTH + gl_SubgroupInvocationID % SHUFFLE_WIDTH) & 0x3ffu)
#define TEAM i32(gl_SubgroupID / (32 / SHUFFLE_WIDTH) & 31u)
#define shuffle_xor(x, mask) subgroupShuffleXor(x, u32(mask))
#else
#define THREAD i32(gl_LocalInvocationID.x & 0x3ffu)
#define TEAM (THREAD / 32)
#define shuffle_xor(x, mask) (x) /* never reached */
#endif
#define BLOCK_X i32(gl_WorkGroupID.x & 0x3fffffffu)
#define BLOCK_Y i32(gl_WorkGroupID.y & 0xffffu)
#define BLOCKS_X i32(gl_NumWorkGroups.x)

#define synchronize() barrier()
#define wait_for_inputs()
#define make_floats4 vec4
#define f32_bits floatBitsToUint
#define f32_from_bits uintBitsToFloat
#define f64_from_bits uint64BitsToDouble
#define f16_from_bits(bits) unpackHalf2x16(bits).x
#define quick_divide(a, b) ((a) / (b))
#define byte_of(word, i) bitfieldExtract(word, 8 * (i), 8)
#define signed_byte(word, i) bitfieldExtract(i32(word), 8 * (i), 8)
#define pack_bytes(a, b, c, d)                                                                     \
    bitfieldInsert(bitfieldInsert(a, b, 8, 8), bitfieldInsert(c, d, 8, 8), 16, 16)
#define stream_words4(from) READ(words4, from, 0)
#define stream_words2(from) READ(words2, from, 0)
#define stream_word(from) READ(u32, from, 0)
#define prefetch_bytes(from, bytes)
#define prefetch_line(from)

#define fabs abs
#define rsqrt inversesqrt

/* To the nearest even: packHalf2x16 may round either way. */
u32 f16_bits(f32 x)
{
    u32 bits = f32_bits(x) & 0x7fffffffu;
    u32 normal = (bits - (112u << 23) + 0xfffu + (bits >> 13 & 1u)) >> 13;
    u32 small = u32(roundEven(min(abs(x), 1.0f) * 16777216.0f));
    u32 magnitude = bits > 0x7f800000u ? 0x7e00u : bits < 113u << 23 ? small : min(normal, 0x7c00u);
    return (f32_bits(x) >> 16 & 0x8000u) | magnitude;
}

#if HAS_DOT_PRODUCT
/* OpSUDot, by number, as older compilers have no name for it. */
spirv_instruction(extensions = ["SPV_KHR_integer_dot_product"], capabilities = [6018, 6019],
                  id = 4452)
i32 mixed_dot(u32 signed_bytes, u32 unsigned_bytes, spirv_literal i32 format);
#endif

i32 dot_bytes(u32 unsigned_bytes, u32 signed_bytes, i32 sum)
{
#if HAS_DOT_PRODUCT
    return sum + mixed_dot(signed_bytes, unsigned_bytes, 0);
#else
    UNROLL for (i32 i = 0; i < 4; i++) {
        sum += i32(byte_of(unsigned_bytes, i)) * signed_byte(signed_bytes, i);
    }
    return sum;
#endif
}

/* Two words of zeros, then the binary digits of 2 / pi. */
const u32 two_over_pi[] = {
    0x00000000u, 0x00000000u, 0xa2f9836eu, 0x4e441529u, 0xfc2757d1u, 0xf534ddc0u, 0xdb629599u,
    0x3c439041u, 0xfe5163abu, 0xdebbc561u, 0xb7246e3au, 0x424dd2e0u, 0x06492eeau, 0x09d1921cu,
    0xfe1deb1cu, 0xb129a73eu, 0xe88235f5u, 0x2ebb4484u, 0xe99c7026u, 0xb45f7e41u, 0x3991d639u,
    0x835339f4u, 0x9c845f8bu, 0xbdf9283bu, 0x1ff897ffu, 0xde05980fu, 0xef2f118bu, 0x5a0a6d1fu,
    0x6d367ecfu, 0x27cb09b7u, 0x4f463f66u, 0x9e5fea2du, 0x7527bac7u, 0xebe5f17bu, 0x3d0739f7u,
    0x8a5292eau, 0x6bfb5fb1u, 0x1f8d5d08u, 0x56033046u};

/* The quarter turns in an angle of mantissa * 2^exponent, modulo 4, as 2 + 126 bits. Only the
 * digits of 2 / pi that reach those bits are multiplied, so huge angles are as exact as small
 * ones. */
u64vec2 quarter_turns(u64 mantissa, i32 exponent)
{
    u32 first = u32(exponent - 2 + 64);
    u64 carries[2] = {0ul, 0ul};
    u32 words[6];
    u32 previous = 0u;
    UNROLL for (i32 i = 0; i < 6; i++) {
        u32 at = first / 32u + 5u - u32(i);
        u32 digits =
            u32(packUint2x32(uvec2(two_over_pi[at + 1u], two_over_pi[at])) >> (32u - first % 32u));
        carries[0] = (carries[0] >> 32) + u64(digits) * u32(mantissa);
        carries[1] = (carries[1] >> 32) + u64(previous) * u32(mantissa >> 32) + u32(carries[0]);
        words[i] = u32(carries[1]);
        previous = digits;
    }
    return u64vec2(packUint2x32(uvec2(words[4], words[5])),
                   packUint2x32(uvec2(words[2], words[3])));
}
