// Reads one row of a matrix in the layout of `layout.rs`: panels of 32 rows, interleaved in 16-byte chunks.
// `row` is the index of the row's first chunk.

var<storage, read> weights: array<vec4<u32>>;

const PANEL = 32u;

fn chunk(unit: u32, index: u32) -> vec4<u32> {
    return weights[unit + index * PANEL];
}

#if QUANTISED
// Sixteen weights, `scale * code - offset`, with the codes as signed bytes.
struct Piece {
    codes: vec4<u32>,
    scale: f32,
    offset: f32,
}

// One of the words that follow a unit's chunks. `lane` is the row's place in its panel.
fn tail(unit: u32, lane: u32, index: u32) -> u32 {
    return word(weights[unit - lane + UNIT_CHUNKS * PANEL + index * 8u + lane / 4u], lane % 4u);
}

fn word(words: vec4<u32>, index: u32) -> u32 {
    let pair = select(words.xy, words.zw, index >= 2u);
    return select(pair.x, pair.y, (index & 1u) == 1u);
}

fn byte(words: vec4<u32>, index: u32) -> u32 {
    return (word(words, index / 4u) >> (8u * (index % 4u))) & 255u;
}

// Field `index` of each of 16 bytes, where fields are `width` bits wide.
fn fields(words: vec4<u32>, width: u32, index: u32) -> vec4<u32> {
    return (words >> vec4(width * index)) & vec4(((1u << width) - 1u) * 0x01010101u);
}

// The f16 scale of one of eight 32-value blocks, which the layout gathers in a unit's first chunk.
fn block_scale(unit: u32, block: u32) -> f32 {
    return unpack2x16float(word(chunk(unit, 0u), block / 2u) >> (16u * (block & 1u))).x;
}

fn centred(codes: vec4<u32>, scale: f32, zero: f32) -> Piece {
    return Piece(codes, scale, scale * zero);
}

// The first or second half of a row's block of 32.
fn piece(row: u32, lane: u32, block: u32, half: u32) -> Piece {
    let unit = row + block / 8u * UNIT_STRIDE;
    let j = block % 8u;
#if Q8_0
    return Piece(chunk(unit, 1u + 2u * j + half), block_scale(unit, j), 0.0);
#elif Q4_0
    return centred(fields(chunk(unit, 1u + j), 4u, half), block_scale(unit, j), 8.0);
#elif Q5_0
    let high = vec4(word(chunk(unit, 1u + j / 4u), j % 4u)) >> (16u * half + 4u * QUAD);
    // The product moves each of four bits to the bottom of a byte.
    let spread = ((high & vec4(15u)) * 0x00204081u) & vec4(0x01010101u);
    return centred(fields(chunk(unit, 3u + j), 4u, half) | (spread << vec4(4u)), block_scale(unit, j), 16.0);
#elif Q2_K
    let units = unpack2x16float(tail(unit, lane, 0u));
    let scales = byte(chunk(unit, 0u), 2u * j + half);
    let codes = fields(chunk(unit, 1u + j / 4u * 2u + half), 2u, j % 4u);
    return Piece(codes, units.x * f32(scales & 15u), units.y * f32(scales >> 4u));
#elif Q3_K
    let header = chunk(unit, 6u);
    let group = 2u * j + half;
    let low = (byte(header, group % 8u) >> (group / 8u * 4u)) & 15u;
    let high = (header.z >> (group % 4u * 8u + group / 4u * 2u)) & 3u;
    let third_bits = fields(chunk(unit, half), 1u, j) << vec4(2u);
    let codes = fields(chunk(unit, 2u + j / 4u * 2u + half), 2u, j % 4u) | third_bits;
    return centred(codes, unpack2x16float(header.w).x * (f32(low | (high << 4u)) - 32.0), 4.0);
#elif Q6_K
    let low = fields(chunk(unit, j / 4u * 4u + (j & 1u) * 2u + half), 4u, (j / 2u) & 1u);
    let high = fields(chunk(unit, 8u + j / 4u * 2u + half), 2u, j % 4u);
    let scale = f32(bitcast<i32>(byte(chunk(unit, 12u), 2u * j + half) << 24u) >> 24u);
    return centred(low | (high << vec4(4u)), unpack2x16float(tail(unit, lane, 0u)).x * scale, 32.0);
#elif IQ4_XS
    let header = tail(unit, lane, 0u);
    let scale = ((tail(unit, lane, 1u) >> (4u * j)) & 15u) | (((header >> (16u + 2u * j)) & 3u) << 4u);
    let nibbles = fields(chunk(unit, j), 4u, half);
    let table = vec4(IQ4_WORD_0, IQ4_WORD_1, IQ4_WORD_2, IQ4_WORD_3);
    var codes = vec4(0u);
#repeat i 4
    {
        let index = (nibbles >> vec4(8u * $i)) & vec4(15u);
        let values = vec4(byte(table, index.x), byte(table, index.y), byte(table, index.z), byte(table, index.w));
        codes |= values << vec4(8u * $i);
    }
#end
    return Piece(codes, unpack2x16float(header).x * (f32(scale) - 32.0), 0.0);
#else
    let header = chunk(unit, 0u);
    let packed = header.yzw >> vec3(8u * (j % 4u));
    let late = (vec2(packed.z, packed.z >> 4u) & vec2(15u)) | ((packed.xy >> vec2(2u)) & vec2(48u));
    let scales = unpack2x16float(header.x) * vec2<f32>(select(packed.xy & vec2(63u), late, j >= 4u));
    var codes = fields(chunk(unit, UNIT_CHUNKS - 8u + j / 2u * 2u + half), 4u, j & 1u);
#if Q5_K
    codes |= fields(chunk(unit, 1u + half), 1u, j) << vec4(4u);
#end
    return Piece(codes, scales.x, scales.y);
#end
}

fn piece_values(piece: Piece, quad: u32) -> vec4<f32> {
    let codes = bitcast<vec4<i32>>(vec4(word(piece.codes, quad)) << (24u - 8u * QUAD)) >> vec4(24u);
    return piece.scale * vec4<f32>(codes) - piece.offset;
}
#elif !F32
fn widen(words: vec2<u32>) -> vec4<f32> {
#if F16
    return vec4(unpack2x16float(words.x), unpack2x16float(words.y));
#else
    return bitcast<vec4<f32>>(vec4(words.x << 16u, words.x & 0xffff0000u, words.y << 16u, words.y & 0xffff0000u));
#end
}
#end

// Half of a row's block of 32, as four columns of four weights.
fn sixteen(row: u32, lane: u32, block: u32, half: u32) -> mat4x4<f32> {
#if QUANTISED
    let it = piece(row, lane, block, half);
    return mat4x4(piece_values(it, 0u), piece_values(it, 1u), piece_values(it, 2u), piece_values(it, 3u));
#else
    let unit = row + block * UNIT_STRIDE + half * (UNIT_STRIDE / 2u);
    let a = chunk(unit, 0u);
    let b = chunk(unit, 1u);
#if F32
    let c = bitcast<vec4<f32>>(chunk(unit, 2u));
    return mat4x4(bitcast<vec4<f32>>(a), bitcast<vec4<f32>>(b), c, bitcast<vec4<f32>>(chunk(unit, 3u)));
#else
    return mat4x4(widen(a.xy), widen(a.zw), widen(b.xy), widen(b.zw));
#end
#end
}
