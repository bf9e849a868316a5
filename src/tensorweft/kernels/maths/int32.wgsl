// 32-bit integers with NumPy's results. Nothing divides by zero or divides signed values: drivers disagree on both.

// Floor division of a value that may have wrapped below zero.
fn floor_index(value: u32, divisor: u32) -> u32 {
    let flip = bitcast<u32>(bitcast<i32>(value) >> 31u);
    return ((value ^ flip) / divisor) ^ flip;
}

fn div_u32(a: u32, b: u32) -> u32 { return select(a / max(b, 1u), 0u, b == 0u); }
fn mod_u32(a: u32, b: u32) -> u32 { return a % max(b, 1u); }
fn shl_u32(a: u32, b: u32) -> u32 { return select(0u, a << (b & 31u), b < 32u); }
fn shr_u32(a: u32, b: u32) -> u32 { return select(0u, a >> (b & 31u), b < 32u); }
fn shl_i32(a: i32, b: i32) -> i32 { return bitcast<i32>(shl_u32(bitcast<u32>(a), bitcast<u32>(b))); }
fn shr_i32(a: i32, b: i32) -> i32 { return a >> min(bitcast<u32>(b), 31u); }
fn fmod_i32(a: i32, b: i32) -> i32 { return select(a - div_i32(a, b) * b, 0, b == 0); }
fn mod_i32(a: i32, b: i32) -> i32 { return select(a - floordiv_i32(a, b) * b, 0, b == 0); }

fn div_i32(a: i32, b: i32) -> i32 {
    let size = bitcast<i32>(div_u32(bitcast<u32>(abs(a)), bitcast<u32>(abs(b))));
    return select(size, -size, (a < 0) != (b < 0));
}

fn floordiv_i32(a: i32, b: i32) -> i32 {
    let quotient = div_i32(a, b);
    return quotient - i32(b != 0 && quotient * b != a && ((a < 0) != (b < 0)));
}

fn pow_u32(base: u32, exponent: u32) -> u32 {
    var result = 1u;
    var square = base;
    for (var rest = exponent; rest != 0u; rest >>= 1u) {
        result *= select(1u, square, (rest & 1u) == 1u);
        square *= square;
    }
    return result;
}

fn pow_i32(base: i32, exponent: i32) -> i32 {
    if (exponent < 0 && abs(base) != 1) { return 0; }
    return bitcast<i32>(pow_u32(bitcast<u32>(base), bitcast<u32>(exponent)));
}
