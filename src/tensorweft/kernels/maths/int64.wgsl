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
fn abs_i64(a: vec2<u32>) -> vec2<u32> { return select(a, neg_u64(a), negative_i64(a)); }
fn f32_from_u64(a: vec2<u32>) -> f32 { return f32(a.y) * 4294967296.0 + f32(a.x); }
fn f32_from_i64(a: vec2<u32>) -> f32 { return f32_from_u64(abs_i64(a)) * select(1.0, -1.0, negative_i64(a)); }

fn mul_u64(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> {
    let x = vec2(a.x & 0xffffu, a.x >> 16u);
    let y = vec2(b.x & 0xffffu, b.x >> 16u);
    let first = x.y * y.x + ((x.x * y.x) >> 16u);
    let second = x.x * y.y + (first & 0xffffu);
    return vec2(a.x * b.x, x.y * y.y + (first >> 16u) + (second >> 16u) + a.x * b.y + a.y * b.x);
}

fn u64_from_f32(x: f32) -> vec2<u32> {
    let high = floor(x / 4294967296.0);
    return vec2(u32(x - high * 4294967296.0), u32(high));
}

fn i64_from_f32(x: f32) -> vec2<u32> {
    let size = u64_from_f32(abs(x));
    return select(size, neg_u64(size), x < 0.0);
}

// Indices saturate, so that one beyond 32 bits is out of range rather than wrapped.
fn index_from_u64(a: vec2<u32>) -> i32 { return i32(select(min(a.x, 0x7fffffffu), 0x7fffffffu, a.y != 0u)); }

fn index_from_i64(a: vec2<u32>) -> i32 {
    let words = bitcast<vec2<i32>>(a);
    return select(0x7fffffff ^ (words.y >> 31u), words.x, words.y == (words.x >> 31u));
}
