//! Which of a repository's files a name asks for. It works on names alone, so the hub and the cache give one answer.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;

pub const INDEX: &str = "model.safetensors.index.json";
const SINGLE: &str = "model.safetensors";
const CONFIG: &str = "config.json";
/// Read beside safetensors weights. The Python file is never run: its text tells LLaDA2.1 from 2.0.
const COMPANIONS: [&str; 7] = [
    CONFIG,
    "generation_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "chat_template.jinja",
    "modeling_llada2_moe.py",
];
const DEFAULT_TAG: &str = "Q4_K_M";

/// The files of one model.
pub struct Selection<'a> {
    /// In the order to download them, weights last.
    pub files: Vec<&'a str>,
    /// The GGUF file to open. Safetensors are opened by their folder.
    pub entry: Option<&'a str>,
    /// Whether the shards that [`INDEX`] lists are still to be added.
    pub needs_shards: bool,
}

/// The error is the reason, for the user.
pub fn select<'a>(names: &[&'a str], tag: Option<&str>) -> Result<Selection<'a>, String> {
    let is_shard = |name: &&str| name.ends_with(".safetensors") && !name.contains('/');
    let shards: Vec<&str> = names.iter().copied().filter(is_shard).collect();
    let needs_shards = names.contains(&INDEX);
    if tag.is_some() || !names.contains(&CONFIG) || (shards.is_empty() && !needs_shards) {
        let files = gguf(names, tag)?;
        return Ok(Selection { entry: files.first().copied(), files, needs_shards: false });
    }
    let weights = match (needs_shards, shards.contains(&SINGLE)) {
        (true, _) => vec![INDEX],
        (false, true) => vec![SINGLE],
        (false, false) => whole(shards)?,
    };
    let files = COMPANIONS.into_iter().filter(|name| names.contains(name)).chain(weights).collect();
    Ok(Selection { files, entry: None, needs_shards })
}

/// The shards that the text of [`INDEX`] lists, which must all be among `names`.
pub fn shards<'a>(names: &[&'a str], index: &str) -> Result<Vec<&'a str>, String> {
    #[derive(Deserialize)]
    struct Index {
        weight_map: BTreeMap<String, String>,
    }
    let index: Index = serde_json::from_str(index.trim_start_matches('\u{feff}'))
        .map_err(|cause| format!("{INDEX} is invalid: {cause}"))?;
    let find = |shard: String| {
        let found = names.iter().copied().find(|&name| name == shard);
        found.ok_or_else(|| format!("{INDEX} lists {shard:?}, which is missing"))
    };
    BTreeSet::from_iter(index.weight_map.into_values()).into_iter().map(find).collect()
}

fn gguf<'a>(names: &[&'a str], tag: Option<&str>) -> Result<Vec<&'a str>, String> {
    let mut models: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
    for name in names.iter().filter(|name| is_gguf_model(name)) {
        models.entry(Part::of(name).stem).or_default().push(name);
    }
    let all: Vec<&str> = models.keys().copied().collect();
    let found = match (tag, all.as_slice()) {
        (None, []) => return Err("it has neither safetensors weights beside a config.json nor a GGUF file".into()),
        (Some(_), []) => return Err("it has no GGUF file for the tag to choose: leave the tag out".into()),
        (None, [only]) => vec![*only],
        _ => matching(&all, tag.unwrap_or(DEFAULT_TAG)),
    };
    match (found.as_slice(), tag) {
        ([one], _) => match models[one].iter().find(|file| Part::of(file).count == 1) {
            Some(unsplit) => Ok(vec![unsplit]),
            None => whole(models[one].clone()),
        },
        (_, None) => Err(format!("it has several GGUF models. Add one of {}", tags(&all, &all))),
        ([], _) => Err(format!("no GGUF file has that tag. Use one of {}", tags(&all, &all))),
        _ => Err(format!("the tag fits several GGUF models. Use one of {}", tags(&found, &all))),
    }
}

/// Vision projectors and importance matrices are GGUF files too.
fn is_gguf_model(name: &str) -> bool {
    let name = base_name(name).to_ascii_lowercase();
    name.ends_with(".gguf") && !name.starts_with("mmproj") && !name.starts_with("imatrix") && !name.starts_with('.')
}

fn base_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// The stems that `tag` fits best: as the whole stem, else as its ending, else as words within it.
///
/// `_` doesn't end a word, so `Q4_K` never silently becomes `Q4_K_M`, nor `F16` `BF16`.
fn matching<'a>(stems: &[&'a str], tag: &str) -> Vec<&'a str> {
    let tag = tag.to_ascii_lowercase();
    let tag = if tag.ends_with(".gguf") { Part::of(&tag).stem } else { &tag };
    let fit = |stem: &str| {
        let stem = stem.to_ascii_lowercase();
        let fits = stem.match_indices(tag).filter_map(|(start, _)| {
            let (before, after) = (stem[..start].chars().next_back(), stem[start + tag.len()..].chars().next());
            match (before, after) {
                (None, None) => Some(4),
                (Some('/'), None) => Some(3),
                (Some('-' | '.'), None) => Some(2),
                (Some('_'), None) if tag.starts_with(['q', 'i', 'f', 'b']) => Some(1),
                (None | Some('-' | '.' | '/'), Some('-' | '.' | '/')) => Some(1),
                _ => None,
            }
        });
        fits.max()
    };
    let best = stems.iter().filter_map(|stem| fit(stem)).max();
    stems.iter().copied().filter(|stem| best.is_some() && fit(stem) == best).collect()
}

/// For each of `stems`, the shortest tag that picks it out of `all`.
fn tags(stems: &[&str], all: &[&str]) -> String {
    const MOST_SHOWN: usize = 40;
    let tags = stems.iter().take(MOST_SHOWN).map(|&stem| {
        let mut endings = stem.rmatch_indices(['-', '.', '/']).map(|(at, _)| &stem[at + 1..]);
        format!(":{}", endings.find(|ending| matching(all, ending) == [stem]).unwrap_or(stem))
    });
    tags.chain((stems.len() > MOST_SHOWN).then(|| "and more".into())).collect::<Vec<_>>().join(", ")
}

/// `files`, unless they are numbered parts and one is absent.
fn whole(files: Vec<&str>) -> Result<Vec<&str>, String> {
    let mut found: BTreeMap<(&str, usize), usize> = BTreeMap::new();
    for part in files.iter().map(|file| Part::of(file)) {
        *found.entry((part.stem, part.count)).or_default() += 1;
    }
    match found.into_iter().find(|&((_, count), found)| found < count) {
        Some(((stem, count), found)) => Err(format!("only {found} of the {count} parts of {stem} are there")),
        None => Ok(files),
    }
}

/// `STEM-00002-of-00003.EXTENSION`, or `STEM.EXTENSION` as the only part.
struct Part<'a> {
    stem: &'a str,
    count: usize,
}

impl<'a> Part<'a> {
    fn of(name: &'a str) -> Self {
        let stem = name.rsplit_once('.').map_or(name, |(stem, _)| stem);
        let numbered = || {
            let (start, count) = stem.rsplit_once("-of-")?;
            let (stem, number) = start.rsplit_once('-')?;
            number.parse::<usize>().ok().and(Some(Self { stem, count: count.parse().ok()? }))
        };
        numbered().unwrap_or(Self { stem, count: 1 })
    }
}
