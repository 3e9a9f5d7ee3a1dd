// One layer of the KV cache, in vectors of four elements. A page has each head's keys, then its values. Keys are
// stored by dimension and values by slot, which is how neighbouring threads of `attention.wgsl` read them.

#if HALF_CACHE
alias Stored = vec2<u32>;

fn to_stored(x: vec4<f32>) -> Stored {
    return vec2(pack2x16float(x.xy), pack2x16float(x.zw));
}

fn from_stored(x: Stored) -> vec4<f32> {
    return vec4(unpack2x16float(x.x), unpack2x16float(x.y));
}
#else
alias Stored = vec4<f32>;

fn to_stored(x: vec4<f32>) -> Stored {
    return x;
}

fn from_stored(x: Stored) -> vec4<f32> {
    return x;
}
#end

fn head_quads() -> u32 {
    return div_ceil(p.head_size, 4u);
}

fn key_at(page: u32, head: u32, slot: u32, quad: u32) -> u32 {
    return ((page * p.kv_heads + head) * 2u * head_quads() + quad) * PAGE_SLOTS + slot;
}

fn value_at(page: u32, head: u32, slot: u32, quad: u32) -> u32 {
    return key_at(page, head, 0u, head_quads()) + slot * head_quads() + quad;
}
