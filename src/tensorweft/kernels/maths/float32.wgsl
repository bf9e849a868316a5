// float32 with IEEE results. Drivers may assume that NaN never occurs, so it is told by its bits.

fn f32_from_bits(bits: u32) -> f32 { return bitcast<f32>(bits); }
fn nan_f32() -> f32 { return f32_from_bits(0x7fc00000u); }
fn inf_f32() -> f32 { return f32_from_bits(0x7f800000u); }
fn isnan_f32(x: f32) -> bool { return (bitcast<u32>(x) & 0x7fffffffu) > 0x7f800000u; }
fn isinf_f32(x: f32) -> bool { return (bitcast<u32>(x) & 0x7fffffffu) == 0x7f800000u; }
fn signbit_f32(x: f32) -> bool { return bitcast<i32>(x) < 0; }
fn eq_f32(a: f32, b: f32) -> bool { return a == b && !isnan_f32(a) && !isnan_f32(b); }
fn ne_f32(a: f32, b: f32) -> bool { return !eq_f32(a, b); }
fn max_f32(a: f32, b: f32) -> f32 { return select(max(a, b), nan_f32(), isnan_f32(a) || isnan_f32(b)); }
fn min_f32(a: f32, b: f32) -> f32 { return select(min(a, b), nan_f32(), isnan_f32(a) || isnan_f32(b)); }
fn sign_f32(x: f32) -> f32 { return select(sign(x), x, isnan_f32(x)); }
fn sqrt_f32(x: f32) -> f32 { return select(sqrt(x), nan_f32(), x < 0.0); }
fn rsqrt_f32(x: f32) -> f32 { return inverseSqrt(x); }
fn sigmoid_f32(x: f32) -> f32 { return 1.0 / (1.0 + exp(-x)); }
fn round_to_f16(x: f32) -> f32 { return unpack2x16float(pack2x16float(vec2(x, 0.0))).x; }
fn saturate_to_f16(x: f32) -> f32 { return select(x, copysign_f32(65504.0, x), abs(x) > 65504.0); }

fn copysign_f32(x: f32, y: f32) -> f32 {
    return bitcast<f32>((bitcast<u32>(x) & 0x7fffffffu) | (bitcast<u32>(y) & 0x80000000u));
}

fn log_f32(x: f32) -> f32 {
    return select(select(log(x), -inf_f32(), x == 0.0), nan_f32(), x < 0.0);
}

fn tanh_f32(x: f32) -> f32 {
    let s = x * x;
    let near_zero = x + x * s * (-1.0 / 3.0 + s * (2.0 / 15.0 + s * (-17.0 / 315.0 + s * (62.0 / 2835.0))));
    let decay = exp(-2.0 * abs(x));
    return select(copysign_f32((1.0 - decay) / (1.0 + decay), x), near_zero, s < 0.09);
}

// The Taylor series near zero, and elsewhere formula 7.1.26 of Abramowitz and Stegun.
fn erf_f32(x: f32) -> f32 {
    let s = x * x;
    let series = 1.0 + s * (-1.0 / 3.0 + s * (0.1 + s * (-1.0 / 42.0 + s * (1.0 / 216.0))));
    let t = 1.0 / (1.0 + 0.3275911 * abs(x));
    let tail = t * (0.254829592 + t * (-0.284496736 + t * (1.421413741 + t * (-1.453152027 + t * 1.061405429))));
    return select(copysign_f32(1.0 - tail * exp(-s), x), 1.1283791671 * x * series, s < 0.16);
}

fn pow_f32(x: f32, y: f32) -> f32 {
    if (eq_f32(y, 0.0) || eq_f32(x, 1.0)) { return 1.0; }
    if (isnan_f32(x) || isnan_f32(y)) { return nan_f32(); }
    let whole = floor(y) == y;
    if (x < 0.0 && !whole && !isinf_f32(x)) { return nan_f32(); }
    var size = exp2(y * log2(abs(x)));
    if (x == 0.0 || isinf_f32(x)) { size = select(0.0, inf_f32(), (x == 0.0) == (y < 0.0)); }
    if (abs(x) == 1.0) { size = 1.0; }
    return select(size, copysign_f32(size, x), whole && floor(y * 0.5) != y * 0.5);
}
