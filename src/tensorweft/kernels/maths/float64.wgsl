// What is particular to float64. Drivers have no transcendental functions for it, and reach its bits only through u64.

fn f64_from_words(low: u32, high: u32) -> f64 { return from_bits_f64((u64(high) << 32u) | u64(low)); }
fn words_of_f64(x: f64) -> vec2<u32> { return vec2(u32(bitcast<u64>(x) & 0xfffffffflu), u32(bitcast<u64>(x) >> 32u)); }
fn f64_from_u64(a: vec2<u32>) -> f64 { return f64(a.y) * 0x1p32 + f64(a.x); }
fn f64_from_i64(a: vec2<u32>) -> f64 { return f64(bitcast<i32>(a.y)) * 0x1p32 + f64(a.x); }
fn rsqrt_f64(x: f64) -> f64 { return div_f64(1.0, sqrt_f64(x)); }
fn sigmoid_f64(x: f64) -> f64 { return 1.0 / (1.0 + exp_f64(-x)); }

// In Mesa's software driver, `round` and `trunc` leave doubles above 2^24 as they are.
fn round_f64(x: f64) -> f64 {
    let below = floor(abs(x));
    let rest = abs(x) - below;
    return copysign_f64(below + f64(rest > 0.5 || (rest == 0.5 && floor(below * 0.5) != below * 0.5)), x);
}

// The leading part of log 2 is so short that its product with n is exact.
fn exp_f64(x: f64) -> f64 {
    let held = clamp(x, -800.0, 800.0);
    let n = round(held * 1.4426950408889634);
    let rest = fma(n, 0x1.8432a1b0e2634p-43, minus_multiple_f64(held, n, 0x1.62e42fefa4p-1));
    return select(scaled_f64(1.0 + expm1_series_f64(rest), i32(n)), x, isnan_f64(x));
}

fn tanh_f64(x: f64) -> f64 {
    let decay = expm1_f64(-2.0 * abs(x));
    return copysign_f64(decay / (2.0 + decay), x);
}

// Formulas 7.1.6 (a series of positive terms) and 7.1.14 (a continued fraction) of Abramowitz and Stegun.
fn erf_f64(x: f64) -> f64 {
    let a = min(abs(x), 7.0);
    let density = exp_f64(-a * a) * 0.5641895835477563;
    var series = 1.0lf;
    var fraction = a;
    for (var n = 48u; n > 0u; n--) {
        series = 1.0 + series * 2.0 * a * a / f64(2u * n + 1u);
        fraction = a + 0.5 * f64(n) / fraction;
    }
    let size = select(1.0 - density / fraction, 2.0 * density * a * series, a < 2.0);
    return select(copysign_f64(size, x), x, isnan_f64(x));
}

// Payne and Hanek's reduction: the significand times just those 192 bits of 2 / pi that matter modulo a turn.
fn far_quarter_turns_f64(a: f64) -> vec2<f64> {
    let significand = significand_f64(a);
    let first_bit = min(exponent_f64(a), 2046u) - 1013u;
    var high = 0lu;
    var low = 0lu;
    var carry = 0lu;
    for (var word = 6u; word > 0u; word--) {
        let bits = u64(two_over_pi_bits(first_bit + 32u * word - 32u));
        let part = (significand & 0xfffffffflu) * bits + (carry & 0xfffffffflu);
        carry = (significand >> 32u) * bits + (part >> 32u) + (carry >> 32u);
        low = (low >> 32u) | (high << 32u);
        high = (high >> 32u) | (part << 32u);
    }
    let rest = f64(bitcast<i64>((high << 2u) | (low >> 62u))) + f64((low << 2u) >> 11u) * 0x1p-53;
    return vec2(rest * (1.5707963267948966 * 0x1p-64), f64((high + (1lu << 61u)) >> 62u));
}
