//! Finding a checkpoint's files, and its tensors among them.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt;
use std::fs;
use std::path::{Component, Path, PathBuf};
use std::sync::OnceLock;

use bytes::Bytes;
use neap_quant::HostTensor;
use serde::Deserialize;

use crate::gguf::{self, Metadata};
use crate::shard::{Numbered, Shard};
use crate::{Error, Folder, Result, Stored, map, safetensors};

const SINGLE_FILE: &str = "model.safetensors";
const INDEX_FILE: &str = "model.safetensors.index.json";

/// A checkpoint's tensors, by name.
pub struct Weights {
    folder: Folder,
    /// The file that lists the tensors, or the folder if several do.
    path: PathBuf,
    metadata: Option<Metadata>,
    /// Each shard's file name, and its header once that has been read.
    shards: Vec<(PathBuf, OnceLock<Shard>)>,
    shard_of: HashMap<String, usize>,
    /// A file that the numbering of unindexed shards implies, and that isn't there.
    gap: Option<String>,
}

impl Weights {
    /// Opens a GGUF file (any part, if it is split), or a folder given by its own path or that of any file in it.
    ///
    /// In a folder it takes the first of: the shards that `model.safetensors.index.json` lists, each opened when it is
    /// first needed; `model.safetensors`; every `.safetensors` file; the only GGUF model.
    ///
    /// The files are mapped, so they must not be rewritten in place while their tensors are in use.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let is_folder = fs::metadata(path).map_err(Error::io(path))?.is_dir();
        let (false, Some(parent), Some(name)) = (is_folder, path.parent(), path.file_name()) else {
            return Self::from_folder(Folder::on_disk(path));
        };
        let (folder, name) = (Folder::on_disk(parent), Path::new(name));
        if name.to_str().is_some_and(is_gguf) || folder.open(name).is_ok_and(|file| file.bytes.starts_with(gguf::MAGIC))
        {
            Self::from_gguf(folder, name)
        } else {
            Self::from_folder(folder)
        }
    }

    /// Opens files held in memory, by name, as [`open`](Self::open) does a folder.
    pub fn from_files(files: impl IntoIterator<Item = (impl Into<String>, impl Into<Bytes>)>) -> Result<Self> {
        Self::from_folder(Folder::in_memory(files.into_iter().map(|(name, file)| (name.into(), file.into())).collect()))
    }

    /// Wraps tensors held in memory.
    pub fn from_tensors(tensors: impl IntoIterator<Item = (String, HostTensor)>) -> Self {
        let folder = Folder::in_memory(BTreeMap::new());
        let shard = Shard::in_memory(folder.path(), tensors.into_iter());
        let shard_of = shard.names().map(|name| (name.into(), 0)).collect();
        let shards = vec![(PathBuf::new(), shard.into())];
        Self { path: folder.path().into(), folder, metadata: None, shards, shard_of, gap: None }
    }

    /// The file that lists the tensors, or their folder if no one file does.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The folder that holds the weights.
    pub fn folder(&self) -> &Folder {
        &self.folder
    }

    /// The metadata, if the weights are GGUF.
    pub fn metadata(&self) -> Option<&Metadata> {
        self.metadata.as_ref()
    }

    /// The tensors' names, in no particular order.
    pub fn names(&self) -> impl ExactSizeIterator<Item = &str> {
        self.shard_of.keys().map(String::as_str)
    }

    /// Whether a tensor is listed.
    pub fn contains(&self, name: &str) -> bool {
        self.shard_of.contains_key(name)
    }

    /// A tensor. Only its own shard has to exist.
    pub fn get(&self, name: &str) -> Result<&Stored> {
        let missing_shard =
            |file: &Path| Error::MissingShard { path: self.folder.path().join(file), name: name.into() };
        let (file, shard) = match (self.shard_of.get(name), &self.gap) {
            (Some(&index), _) => &self.shards[index],
            (None, Some(gap)) => return Err(missing_shard(gap.as_ref())),
            (None, None) => return Err(Error::MissingTensor { path: self.path.clone(), name: name.into() }),
        };
        if let Some(shard) = shard.get() {
            return shard.get(name);
        }
        let read = safetensors::read(&self.folder.find(file)?.ok_or_else(|| missing_shard(file))?)?;
        shard.get_or_init(|| read).get(name)
    }

    /// The file that one of the tensors, or a view into one, is mapped from, and where its bytes start there.
    pub fn locate(&self, view: &HostTensor) -> Option<(&Path, u64)> {
        let mut opened = self.shards.iter().filter_map(|(_, shard)| shard.get());
        opened.find_map(|shard| Some((&*shard.path, shard.offset_of(view.bytes())?)))
    }

    /// On Linux, has the open files read in huge pages from now on, which are quicker to stream through. Touching a byte
    /// may then bring in the megabytes around it, so this is for weights that will all be used, and fit in memory.
    pub fn prefer_huge_pages(&self) {
        self.shards.iter().filter_map(|(_, shard)| shard.get()?.mapping.as_ref()).for_each(map::prefer_huge_pages);
    }

    fn from_folder(folder: Folder) -> Result<Self> {
        if let Some(index) = folder.json(INDEX_FILE)? {
            return Self::from_index(folder, index);
        }
        let names = folder.names()?;
        let with = |extension| names.iter().map(String::as_str).filter(move |name| has_extension(name, extension));
        let shards: Vec<_> = with("safetensors").collect();
        if !shards.is_empty() {
            return Self::from_safetensors(
                folder,
                if shards.contains(&SINGLE_FILE) { &[SINGLE_FILE] } else { &shards },
            );
        }
        let first_part = |name| Numbered::parse(name).map_or(name.into(), |numbered| numbered.sibling(1));
        let model = |name| joined_name(name).map_or_else(|| first_part(name), String::from);
        let models: BTreeSet<String> =
            names.iter().map(String::as_str).filter(|name| is_gguf(name)).map(model).collect();
        if models.len() > 1 {
            return Err(Error::invalid(folder.path(), format!("it holds several models; name one of {models:?}")));
        }
        if let Some(name) = models.first() {
            return Self::from_gguf(folder, name.as_ref());
        }
        Err(match with("bin").find(|name| name.starts_with("pytorch_model") || name.starts_with("model")) {
            Some(name) => Error::Pickle { path: folder.path().join(name) },
            None => Error::NoWeights { path: folder.path().into() },
        })
    }

    fn from_index(folder: Folder, index: Index) -> Result<Self> {
        let path = folder.path().join(INDEX_FILE);
        let mut shards = Vec::new();
        let mut number_of = HashMap::new();
        let mut shard_of = HashMap::with_capacity(index.weight_map.len());
        for (tensor, file) in index.weight_map {
            let number = number_of.entry(file).or_insert_with_key(|file| {
                shards.push((PathBuf::from(file), OnceLock::new()));
                shards.len() - 1
            });
            shard_of.insert(tensor, *number);
        }
        let stays_inside = |part| matches!(part, Component::Normal(_) | Component::CurDir);
        if let Some((file, _)) = shards.iter().find(|(file, _)| !file.components().all(stays_inside)) {
            return Err(Error::invalid(&path, format!("shard {file:?} is outside the folder")));
        }
        Ok(Self { folder, path, metadata: None, shards, shard_of, gap: None })
    }

    fn from_safetensors(folder: Folder, names: &[&str]) -> Result<Self> {
        let shards = names.iter().map(|name| safetensors::read(&folder.open(name.as_ref())?)).collect::<Result<_>>()?;
        let gap = names.iter().find_map(|name| Numbered::parse(name)).and_then(|numbered| {
            (1..=numbered.count).map(|number| numbered.sibling(number)).find(|name| !names.contains(&name.as_str()))
        });
        let path = if let [name] = names { folder.path().join(name) } else { folder.path().into() };
        Ok(Self { gap, ..Self::from_shards(folder, path, shards)? })
    }

    fn from_gguf(folder: Folder, name: &Path) -> Result<Self> {
        let name = name.to_str().and_then(joined_name).map_or(name, Path::new);
        if folder.find(name)?.is_none()
            && let Some(joined) =
                folder.names()?.iter().filter_map(|piece| joined_name(piece)).find(|joined| name == Path::new(joined))
        {
            return Err(Error::Unjoined { path: folder.path().into(), name: joined.into() });
        }
        let (metadata, shards) = gguf::read_parts(&folder, name)?;
        let path = shards[0].path.to_path_buf();
        Ok(Self { metadata: Some(metadata), ..Self::from_shards(folder, path, shards)? })
    }

    fn from_shards(folder: Folder, path: PathBuf, shards: Vec<Shard>) -> Result<Self> {
        let mut shard_of = HashMap::with_capacity(shards.iter().map(|shard| shard.names().len()).sum());
        for (index, shard) in shards.iter().enumerate() {
            for name in shard.names() {
                if let Some(other) = shard_of.insert(name.to_owned(), index) {
                    let reason = format!("tensor {name:?} is also in {}", shards[other].path.display());
                    return Err(Error::invalid(&shard.path, reason));
                }
            }
        }
        let shards = shards.into_iter().map(|shard| (PathBuf::new(), shard.into())).collect();
        Ok(Self { folder, path, metadata: None, shards, shard_of, gap: None })
    }
}

#[derive(Deserialize)]
struct Index {
    weight_map: HashMap<String, String>,
}

fn is_gguf(name: &str) -> bool {
    has_extension(name, "gguf") || joined_name(name).is_some()
}

/// `NAME.gguf` for `NAME.gguf.part1of2` or `NAME.gguf.part-00001-of-00002.gguf`. People cut a file into such pieces, at
/// any byte, to fit a hub's limit on size.
fn joined_name(name: &str) -> Option<&str> {
    let (stem, numbers) = name.rsplit_once(".gguf.part")?;
    let (number, count) = numbers.trim_end_matches(".gguf").split_once("of")?;
    let is_number = |text: &str| text.trim_matches('-').parse::<u16>().is_ok();
    (is_number(number) && is_number(count)).then(|| &name[..stem.len() + ".gguf".len()])
}

fn has_extension(name: impl AsRef<Path>, extension: &str) -> bool {
    name.as_ref().extension().is_some_and(|own| own.eq_ignore_ascii_case(extension))
}

impl fmt::Debug for Weights {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Weights").field("path", &self.path).field("tensors", &self.shard_of.len()).finish()
    }
}
