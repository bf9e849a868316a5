// 64-bit integers as pairs of words, the low one first.

fn add_u64(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> { return a + b + vec2(0u, u32(a.x + b.x < a.x)); }
fn sub_u64(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> { return a - b - vec2(0u, u32(a.x < b.x)); }
fn neg_u64(a: vec2<u32>) -> vec2<u32> { return sub_u64(vec2(0u), a); }
fn lt_u64(a: vec2<u32>, b: vec2<u32>) -> bool { return a.y < b.y || (a.y == b.y && a.x < b.x); }
fn le_u64(a: vec2<u32>, b: vec2<u32>) -> bool { return !lt_u64(b, a); }
fn max_u64(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> { return select(a, b, lt_u64(a, b)); }
fn min_u64(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> { return select(b, a, lt_u64(a, b)); }
fn lt_i64(a: vec2<u32>, b: vec2<u32>) -> bool { return lt_u64(a ^ vec2(0u, 1u << 31u), b ^ vec2(0u, 1u << 31u)); }
fn le_i64(a: vec2<u32>, b: vec2<u32>) -> bool { return !lt_i64(b, a); }
fn max_i64(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> { return select(a, b, lt_i64(a, b)); }
fn min_i64(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> { return select(b, a, lt_i64(a, b)); }
fn negative_i64(a: vec2<u32>) -> bool { return bitcast<i32>(a.y) < 0; }
fn abs_i64(a: vec2<u32>) -> vec2<u32> { return negated_if_i64(a, negative_i64(a)); }
fn sign_u64(a: vec2<u32>) -> vec2<u32> { return vec2(u32(any(a != vec2(0u))), 0u); }
fn sign_i64(a: vec2<u32>) -> vec2<u32> { return select(sign_u64(a), vec2(~0u), negative_i64(a)); }
fn negated_if_i64(a: vec2<u32>, condition: bool) -> vec2<u32> { return select(a, neg_u64(a), condition); }
fn leading_zeros_u64(a: vec2<u32>) -> u32 { return countLeadingZeros(a.y) + u32(a.y == 0u) * countLeadingZeros(a.x); }
fn f32_from_i64(a: vec2<u32>) -> f32 { return f32_from_u64(abs_i64(a)) * select(1.0, -1.0, negative_i64(a)); }

// Bits that drop out of the top word leave a mark in its last one, so the value is rounded only once.
fn f32_from_u64(a: vec2<u32>) -> f32 {
    let dropped = 32u - countLeadingZeros(a.y);
    let top = shr_u64(a, vec2(dropped, 0u)).x | u32(shl_u32(a.x, 32u - dropped) != 0u);
    return f32(top) * power_of_two_f32(i32(dropped));
}

// A count that wraps below zero shifts everything out of its word.
fn shl_u64(a: vec2<u32>, count: vec2<u32>) -> vec2<u32> {
    let n = select(min(count.x, 64u), 64u, count.y != 0u);
    return vec2(shl_u32(a.x, n), shl_u32(a.y, n) | shr_u32(a.x, 32u - n) | shl_u32(a.x, n - 32u));
}

fn shr_u64(a: vec2<u32>, count: vec2<u32>) -> vec2<u32> {
    let n = select(min(count.x, 64u), 64u, count.y != 0u);
    return vec2(shr_u32(a.x, n) | shl_u32(a.y, 32u - n) | shr_u32(a.y, n - 32u), shr_u32(a.y, n));
}

fn shr_i64(a: vec2<u32>, count: vec2<u32>) -> vec2<u32> {
    let fill = vec2(select(0u, ~0u, negative_i64(a)));
    return shr_u64(a ^ fill, count) ^ fill;
}

fn mul_u64(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> {
    let x = vec2(a.x & 0xffffu, a.x >> 16u);
    let y = vec2(b.x & 0xffffu, b.x >> 16u);
    let first = x.y * y.x + ((x.x * y.x) >> 16u);
    let second = x.x * y.y + (first & 0xffffu);
    return vec2(a.x * b.x, x.y * y.y + (first >> 16u) + (second >> 16u) + a.x * b.y + a.y * b.x);
}

// The quotient and the remainder; both are zero for a divisor of zero.
fn divide_u64(a: vec2<u32>, b: vec2<u32>) -> vec4<u32> {
    if (b.y == 0u && (a.y == 0u || b.x == 0u)) { return vec4(div_u32(a.x, b.x), 0u, mod_u32(a.x, b.x), 0u); }
    var quotient = vec2(0u);
    var rest = a;
    for (var shift = i32(leading_zeros_u64(b)) - i32(leading_zeros_u64(a)); shift >= 0; shift--) {
        let step = shl_u64(b, vec2(u32(shift), 0u));
        let fits = le_u64(step, rest);
        quotient = add_u64(quotient, quotient) | vec2(u32(fits), 0u);
        rest = select(rest, sub_u64(rest, step), fits);
    }
    return vec4(quotient, rest);
}

// Rounds towards zero.
fn divide_i64(a: vec2<u32>, b: vec2<u32>) -> vec4<u32> {
    let sizes = divide_u64(abs_i64(a), abs_i64(b));
    return vec4(negated_if_i64(sizes.xy, negative_i64(a ^ b)), negated_if_i64(sizes.zw, negative_i64(a)));
}

fn floor_divide_i64(a: vec2<u32>, b: vec2<u32>) -> vec4<u32> {
    let truncated = divide_i64(a, b);
    let stepped = vec4(sub_u64(truncated.xy, vec2(1u, 0u)), add_u64(truncated.zw, b));
    return select(truncated, stepped, any(truncated.zw != vec2(0u)) && negative_i64(a ^ b));
}

fn pow_u64(base: vec2<u32>, exponent: vec2<u32>) -> vec2<u32> {
    var result = vec2(1u, 0u);
    var square = base;
    for (var rest = exponent; any(rest != vec2(0u)); rest = shr_u64(rest, vec2(1u, 0u))) {
        result = select(result, mul_u64(result, square), (rest.x & 1u) == 1u);
        square = mul_u64(square, square);
    }
    return result;
}

fn pow_i64(base: vec2<u32>, exponent: vec2<u32>) -> vec2<u32> {
    if (negative_i64(exponent) && any(abs_i64(base) != vec2(1u, 0u))) { return vec2(0u); }
    return pow_u64(base, select(exponent, exponent & vec2(1u, 0u), negative_i64(exponent)));
}

// Indices saturate, so that one beyond 32 bits is out of range rather than wrapped.
fn index_from_u64(a: vec2<u32>) -> i32 { return i32(select(min(a.x, 0x7fffffffu), 0x7fffffffu, a.y != 0u)); }

fn index_from_i64(a: vec2<u32>) -> i32 {
    let words = bitcast<vec2<i32>>(a);
    return select(0x7fffffff ^ (words.y >> 31u), words.x, words.y == (words.x >> 31u));
}
