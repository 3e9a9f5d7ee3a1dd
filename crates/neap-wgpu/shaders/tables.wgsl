// The batch, as `tables.rs` writes it.

var<storage, read> tables: array<u32>;

struct Row {
    visible: u32,
    // Its page times PAGE_SLOTS, plus its place in that page.
    cache_slot: u32,
    // Where its cosines and sines start in the tables.
    turns: u32,
    // Its slot in its sequence, and that sequence's rows.
    slot: u32,
    sequence_start: u32,
    sequence_end: u32,
}

fn row_record(records: u32, row: u32) -> Row {
    let at = records + 6u * row;
    return Row(tables[at], tables[at + 1u], tables[at + 2u], tables[at + 3u], tables[at + 4u], tables[at + 5u]);
}

fn table_float(at: u32) -> f32 {
    return bitcast<f32>(tables[at]);
}
