//! A batch as the words that kernels read. `tables.wgsl` and `pick_common.wgsl` define the records.

use neap_ir::{Batch, Confidence, Graph, PAGE_SLOTS, Pick, Rows};

use crate::plan::{Extent, RowSet, attention_bands};

/// Replaces `words` with the tables of a checked batch.
pub fn write_batch(words: &mut Vec<u32>, graph: &Graph, batch: &Batch) -> Extent {
    words.clear();
    words.extend(&batch.pages);
    let scored_list = words.len();
    words.extend(&batch.scored);
    // A GPU's sine is far too coarse at the angles of a long context.
    let turns = words.len();
    if let Some(rotary) = graph.rotary() {
        words.extend(batch.positions.iter().flat_map(|&position| rotary.turns(position)).flatten().map(f32::to_bits));
    }
    let [all, scored] = [Rows::All, Rows::Scored].map(|rows| write_rows(words, graph, batch, rows, turns));
    let mut extent = Extent { all, scored, scored_list, ..Extent::default() };
    write_picks(words, &mut extent, (0..).zip(batch.picks.iter().copied()));
    extent
}

fn write_rows(words: &mut Vec<u32>, graph: &Graph, batch: &Batch, rows: Rows, turns: usize) -> RowSet {
    let mut set = RowSet { count: batch.row_count(rows), records: words.len(), ..RowSet::default() };
    let turn_words = graph.rotary().map_or(0, |rotary| 2 * rotary.frequencies.len());
    let visible = |index: usize| batch.visible[batch.source_row(rows, index)] as usize;
    for sequence in &batch.sequences {
        let indices = batch.rows_of(sequence, rows);
        for index in indices.clone() {
            let row = batch.source_row(rows, index);
            let slot = sequence.first_slot + row - sequence.rows.start;
            let page = graph.cache().map_or(0, |_| batch.pages[sequence.pages.start + slot / PAGE_SLOTS] as usize);
            let record = [
                visible(index),
                page * PAGE_SLOTS + slot % PAGE_SLOTS,
                turns + row * turn_words,
                slot,
                indices.start,
                indices.end,
            ];
            words.extend(record.map(|word| word as u32));
        }
        let longest = indices.clone().map(visible).max().unwrap_or(0);
        set.longest = set.longest.max(longest);
        set.cached += longest;
        set.visible += indices.map(visible).sum::<usize>();
    }

    // A tile is some of one sequence's queries of one key head. They are numbered by row, and then by query head.
    set.attention_tiles = words.len();
    let Some(cache) = graph.cache() else { return set };
    let (sharing, height) = (cache.heads.group(), 4 * attention_bands(cache.heads));
    for sequence in &batch.sequences {
        let indices = batch.rows_of(sequence, rows);
        for first in (indices.start * sharing..indices.end * sharing).step_by(height) {
            let end = (first + height).min(indices.end * sharing);
            let slots = (first / sharing..end.div_ceil(sharing)).map(visible).max().unwrap_or(0);
            words.extend([first, end, sequence.pages.start, slots].map(|word| word as u32));
            set.attention_tile_count += 1;
        }
    }
    set
}

/// Ends the tables with picks, each with its scored row.
pub fn write_picks(words: &mut Vec<u32>, extent: &mut Extent, picks: impl Iterator<Item = (u32, Pick)>) {
    (extent.pick_records, extent.picks) = (words.len(), 0);
    for (row, Pick { limit, banned, sampling }) in picks {
        words.extend([row, limit].into_iter().chain(banned.map(|id| id.unwrap_or(u32::MAX))));
        words.extend(sampling.map_or([0; 5], |sampling| {
            [
                // A GPU may treat a smaller temperature as zero.
                sampling.temperature.max(f32::MIN_POSITIVE).to_bits(),
                sampling.top_k.unwrap_or(u32::MAX),
                sampling.top_p.unwrap_or(1.0).to_bits(),
                sampling.random.to_bits(),
                u32::from(sampling.confidence == Confidence::Filtered),
            ]
        }));
        extent.picks += 1;
    }
    extent.table_words = words.len();
}
