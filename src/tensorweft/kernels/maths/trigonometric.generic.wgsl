// Circular functions. WGSL promises its own sine and cosine to 11 bits only, and just within one turn.

// A magnitude as (r, q): r radians, at most an eighth of a turn, past q quarter turns.
fn quarter_turns_$f(a: $f) -> vec2<$f> {
    if (a > $far_angle) { return far_quarter_turns_$f(a); }
    // The leading parts of pi / 2 are so short that their products with q are exact.
    let q = round(a * (2.0 / $pi));
    let rest = minus_multiple_$f(minus_multiple_$f(a, q, $half_pi_high), q, $half_pi_middle);
    return vec2(fma(-q, $half_pi_low, rest), q);
}

// A word of a fixed-point 2 / pi that starts 64 bits before the point. An indexed array takes Mesa seconds to compile.
fn two_over_pi_word(at: u32) -> u32 {
    var four = vec4(0u, 0u, 0xa2f9836eu, 0x4e441529u);
    four = select(four, vec4(0xfc2757d1u, 0xf534ddc0u, 0xdb629599u, 0x3c439041u), at >= 4u);
    four = select(four, vec4(0xfe5163abu, 0xdebbc561u, 0xb7246e3au, 0x424dd2e0u), at >= 8u);
    four = select(four, vec4(0x06492eeau, 0x09d1921cu, 0xfe1deb1cu, 0xb129a73eu), at >= 12u);
    four = select(four, vec4(0xe88235f5u, 0x2ebb4484u, 0xe99c7026u, 0xb45f7e41u), at >= 16u);
    four = select(four, vec4(0x3991d639u, 0x835339f4u, 0x9c845f8bu, 0xbdf9283bu), at >= 20u);
    four = select(four, vec4(0x1ff897ffu, 0xde05980fu, 0xef2f118bu, 0x5a0a6d1fu), at >= 24u);
    four = select(four, vec4(0x6d367ecfu, 0x27cb09b7u, 0x4f463f66u, 0x9e5fea2du), at >= 28u);
    four = select(four, vec4(0x7527bac7u, 0xebe5f17bu, 0x3d0739f7u, 0x8a5292eau), at >= 32u);
    four = select(four, vec4(0x6bfb5fb1u, 0x1f8d5d08u, 0x56033046u, 0xfc7b6babu), at >= 36u);
    return four[at % 4u];
}

// Its 32 bits from position `first`.
fn two_over_pi_bits(first: u32) -> u32 {
    let at = first / 32u;
    return (two_over_pi_word(at) << (first % 32u)) | shr_u32(two_over_pi_word(at + 1u), 32u - first % 32u);
}

// The cosine and the sine.
fn unit_circle_$f(x: $f) -> vec2<$f> {
    let turns = quarter_turns_$f(abs(x));
    let s = turns.x * turns.x;
    let near = vec2<$f>(fma(s, $cos_series, 1.0), fma(turns.x * s, $sin_series, turns.x));
    let quadrant = u32(turns.y);
    let turned = select(near, vec2(-near.y, near.x), (quadrant & 1u) == 1u);
    let point = select(turned, -turned, (quadrant & 2u) == 2u);
    return select(vec2(nan_$f()), vec2(point.x, select(point.y, neg_$f(point.y), signbit_$f(x))), isfinite_$f(x));
}

fn cos_$f(x: $f) -> $f { return unit_circle_$f(x).x; }
fn sin_$f(x: $f) -> $f { return unit_circle_$f(x).y; }

fn tan_$f(x: $f) -> $f {
    let point = unit_circle_$f(x);
    return point.y / point.x;
}

fn atan2_$f(y: $f, x: $f) -> $f {
    let larger = max(abs(x), abs(y));
    let ratio = div_$f(min(abs(x), abs(y)), larger);
    let slope = select(select(ratio, 1.0, isinf_$f(x) & isinf_$f(y)), 0.0, iszero_$f(larger));
    let is_steep = slope > 0.41421356;  // past a sixteenth of a turn, measure from the diagonal
    let t = select(slope, (slope - 1.0) / (slope + 1.0), is_steep);
    let s = t * t;
    let octant = fma(t * s, $arctan_series, t) + $f(is_steep) * ($pi / 4.0);
    let quadrant = select(octant, $pi / 2.0 - octant, abs(y) > abs(x));
    return select(copysign_$f(select(quadrant, $pi - quadrant, signbit_$f(x)), y), nan_$f(), unordered_$f(x, y));
}

fn atan_$f(x: $f) -> $f { return atan2_$f(x, 1.0); }
fn asin_$f(x: $f) -> $f { return atan2_$f(x, sqrt_$f((1.0 - x) * (1.0 + x))); }
fn acos_$f(x: $f) -> $f { return atan2_$f(sqrt_$f((1.0 - x) * (1.0 + x)), x); }
