/* The functions of C's library that GLSL lacks, lacks for f64, or allows to be far less accurate.
 * This is read once with REAL_BITS 32, once with 64, and last with 0, to take over C's names.
 * Nothing here needs fma() to be fused. */

#if REAL_BITS == 0
#define exp accurate_exp
#define log accurate_log
#define pow accurate_pow
#define tanh accurate_tanh
#define sin(x) shifted_sine(x, 0u)
#define cos(x) shifted_sine(x, 1u)
#else

#if REAL_BITS == 32
#define REAL f32
#define BY_WIDTH(narrow, wide) narrow
#define HIGH_HALF(x) f32_from_bits(f32_bits(x) & 0xfffff000u)
#define IS_NEGATIVE(x) (floatBitsToInt(x) < 0)
#else
#define REAL f64
#define BY_WIDTH(narrow, wide) wide
#define HIGH_HALF(x) f64_from_bits(doubleBitsToUint64(x) & 0xfffffffff8000000ul)
#define IS_NEGATIVE(x) (doubleBitsToInt64(x) < 0l)
#endif

#define DIGITS BY_WIDTH(24, 53)
#define ENDLESS REAL(f32_from_bits(0x7f800000u))
#define NO_NUMBER REAL(f32_from_bits(0x7fc00000u))
/* The first has so few digits that its products with exponents are exact. */
#define LN2_HIGH BY_WIDTH(0.693145751953125f, 0.6931471803691238164901733398437500lf)
#define LN2_LOW BY_WIDTH(1.42860682030941723e-6f, 1.90821492927058770002e-10lf)

REAL fmax(REAL a, REAL b)
{
    return a > b || b != b ? a : b;
}

/* lavapipe's roundEven() of f64 gets ties wrong on some processors. */
REAL rint(REAL x)
{
    REAL size = abs(x);
    REAL whole = floor(size);
    bool is_odd = whole != REAL(2) * floor(whole * REAL(0.5));
    whole += REAL(size - whole > REAL(0.5) || (size - whole == REAL(0.5) && is_odd));
    return IS_NEGATIVE(x) ? -whole : whole;
}

/* x * 2^exponent, in two steps, so that each factor is a normal number. */
REAL scale_by(REAL x, i32 exponent)
{
    i32 first = exponent >> 1;
#if REAL_BITS == 32
    precise f32 y = x * intBitsToFloat((first + 127) << 23) *
                    intBitsToFloat((exponent - first + 127) << 23);
#else
    precise f64 y = x * int64BitsToDouble(i64(first + 1023) << 52) *
                    int64BitsToDouble(i64(exponent - first + 1023) << 52);
#endif
    return y;
}

/* exp(x) - 1 for |x| up to about ln 2 / 2. */
REAL small_expm1(REAL x)
{
    REAL sum = REAL(1);
    UNROLL for (i32 n = BY_WIDTH(7, 14); n > 1; n--) {
        sum = fma(sum, x * (REAL(1) / REAL(n)), REAL(1));
    }
    return sum * x;
}

REAL exp_of_sum(REAL high, REAL low)
{
    REAL reach = REAL(BY_WIDTH(120, 800));
    REAL x = high + low;
    REAL twos = roundEven(clamp(x, -reach, reach) * REAL(1.4426950408889634lf));
    precise REAL rest = high - twos * LN2_HIGH + (low - twos * LN2_LOW);
    REAL y = scale_by(REAL(1) + small_expm1(rest), i32(twos));
    return x < -reach ? REAL(0) : x > reach ? ENDLESS : y;
}

REAL accurate_exp(REAL x)
{
    return exp_of_sum(x, REAL(0));
}

REAL accurate_tanh(REAL x)
{
    REAL twice = REAL(2) * abs(x);
    REAL t = twice < REAL(0.35f) ? small_expm1(twice) : accurate_exp(twice) - REAL(1);
    REAL y = twice > REAL(40) ? REAL(1) : t / (t + REAL(2));
    return IS_NEGATIVE(x) ? -y : y;
}

/* The logarithm of a finite positive x is the result, which has half the digits, plus `low`. */
REAL split_log(REAL x, out REAL low)
{
    i32 exponent;
    REAL m = frexp(x, exponent);
    if (m < REAL(0.70710678f)) {
        m *= REAL(2);
        exponent--;
    }
    /* log m = 2 atanh s */
    precise REAL s = (m - REAL(1)) / (m + REAL(1));
    REAL s_high = HIGH_HALF(s);
    REAL divisor = HIGH_HALF(m + REAL(1));
    precise REAL s_low =
        (m - REAL(1) - s_high * divisor - s_high * (m - (divisor - REAL(1)))) / (m + REAL(1));
    s = s_high + s_low;
    REAL series = REAL(0);
    UNROLL for (i32 n = BY_WIDTH(11, 25); n > 1; n -= 2) {
        series = (series + REAL(2) / REAL(n)) * (s * s);
    }
    precise REAL rest = REAL(exponent) * LN2_LOW + REAL(2) * s_low + series * s;
    REAL high = HIGH_HALF(REAL(exponent) * LN2_HIGH + REAL(2) * s_high + rest);
    precise REAL remainder = REAL(exponent) * LN2_HIGH - high + REAL(2) * s_high + rest;
    low = remainder;
    return high;
}

REAL accurate_log(REAL x)
{
    REAL low;
    REAL y = split_log(x, low);
    return x == REAL(0) ? -ENDLESS : x < REAL(0) ? NO_NUMBER : x < ENDLESS ? y + low : x;
}

REAL accurate_pow(REAL a, REAL b)
{
    REAL base = abs(a);
    REAL low;
    REAL high = split_log(base, low);
    REAL b_high = HIGH_HALF(b);
    precise REAL rest = (b - b_high) * high + b * low;
    REAL y = exp_of_sum(b_high * high, rest);
    if (base == REAL(0) || base == ENDLESS || abs(b) > REAL(1e30f)) {
        y = base == REAL(1) ? base : (base > REAL(1)) == (b > REAL(0)) ? ENDLESS : REAL(0);
    }
    bool whole = floor(b) == b;
    bool odd = whole && floor(b * REAL(0.5f)) != b * REAL(0.5f);
    bool undefined = a != a || b != b || (a < REAL(0) && base < ENDLESS && !whole);
    y = odd && IS_NEGATIVE(a) ? -y : y;
    return b == REAL(0) || a == REAL(1) ? REAL(1) : undefined ? NO_NUMBER : y;
}

/* sin(x + quarters * pi / 2) */
REAL shifted_sine(REAL x, u32 quarters)
{
    REAL angle = abs(x);
    u32 quadrant = quarters == 0u && IS_NEGATIVE(x) ? 2u : quarters;
    if (angle > REAL(0.785f) && angle < ENDLESS) {
        i32 exponent;
        REAL mantissa = frexp(angle, exponent) * REAL(1ul << DIGITS);
        u64vec2 turns = quarter_turns(u64(mantissa), exponent - DIGITS);
        quadrant += u32((turns.x + (1ul << 61)) >> 62);
        /* What is left lies within an eighth of a turn; negative amounts are complemented. */
        bool back = (turns.x >> 61 & 1ul) != 0ul;
        turns = back ? ~turns : turns;
        angle = REAL(turns.x << 2 >> 2) + REAL(turns.y) * REAL(5.42101086242752217e-20lf);
        angle *= REAL(back ? -3.40612158008655459e-19lf : 3.40612158008655459e-19lf);
    }
    bool cosine = (quadrant & 1u) != 0u;
    REAL sum = REAL(1);
    UNROLL for (i32 n = BY_WIDTH(10, 18); n > 0; n -= 2) {
        REAL factor = cosine ? REAL(-1) / REAL(n * (n - 1)) : REAL(-1) / REAL(n * (n + 1));
        sum = fma(sum, angle * angle * factor, REAL(1));
    }
    sum *= cosine ? REAL(1) : angle;
    return abs(x) < ENDLESS ? ((quadrant & 2u) != 0u ? -sum : sum) : NO_NUMBER;
}

/* By the series whose terms are all positive, so that nothing cancels. */
REAL erf(REAL x)
{
    REAL square = x * x;
    REAL sum = REAL(1);
    UNROLL for (i32 n = BY_WIDTH(85, 205); n > 1; n -= 2) {
        sum = fma(sum, square * (REAL(2) / REAL(n)), REAL(1));
    }
    REAL y = x * sum * accurate_exp(-square) * REAL(1.1283791670955126lf);
    return square > REAL(BY_WIDTH(15, 35)) ? sign(x) : y;
}

/* Each subtraction takes off at least the leading digit, exactly. */
REAL fmod(REAL a, REAL b)
{
    precise REAL rest = abs(a);
    REAL divisor = abs(b);
    if (!(rest < ENDLESS && divisor > REAL(0))) {
        return NO_NUMBER;
    }
    i32 exponent;
    REAL digits = frexp(divisor, exponent);
    for (i32 i = 0; i < BY_WIDTH(280, 2100) && rest >= divisor; i++) {
        REAL leading = frexp(rest, exponent);
        rest -= scale_by(digits, leading < digits ? exponent - 1 : exponent);
    }
    return IS_NEGATIVE(a) ? -rest : rest;
}

#undef REAL
#undef BY_WIDTH
#undef HIGH_HALF
#undef IS_NEGATIVE
#endif
#undef REAL_BITS
