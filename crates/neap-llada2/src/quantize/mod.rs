//! Converts a checkpoint to one quantised GGUF file.

mod mix;
mod piece;

use std::fs::File;
use std::io::{self, BufWriter, ErrorKind};
use std::num::NonZeroUsize;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};

use neap_weights::Stored;
use neap_weights::gguf::{Metadata, TensorInfo, Writer};
use rayon::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};

pub use mix::Mix;
use piece::Piece;

use crate::config::keys::{NAME, RELEASE};
use crate::{Checkpoint, Error, Format, Release, Result, tokenizer};

/// Two rounds of this many pieces are in memory at most: 1 MB each at the widest, and usually a seventh of that.
const MOST_PIECES_IN_A_ROUND: usize = 512;

/// How to convert.
#[derive(Debug, Clone, Copy)]
pub struct QuantizeOptions<'a> {
    /// The types to write.
    pub mix: Mix,
    /// Whether an existing output is replaced.
    pub overwrite: bool,
    /// How many threads work, or `None` for one on each core.
    pub threads: Option<NonZeroUsize>,
    /// Raise this to stop with [`Error::Cancelled`].
    pub cancel: Option<&'a AtomicBool>,
}

impl QuantizeOptions<'_> {
    /// On all cores, never overwriting.
    pub fn new(mix: Mix) -> Self {
        Self { mix, overwrite: false, threads: None, cancel: None }
    }
}

/// How much of the output's tensor data has been written.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Progress {
    /// Bytes so far.
    pub done: u64,
    /// Bytes in all.
    pub total: u64,
}

/// Writes `checkpoint` to `output` as GGUF, with its tokenizer, template, decoder and routing, and returns the file's
/// size. Memory use doesn't grow with the model, and the bytes don't depend on the threads or the machine.
///
/// The file is written under a temporary name beside `output`, and renamed when it is whole. An error or a
/// cancellation leaves nothing behind. `progress` is called on the calling thread.
pub fn quantize(
    checkpoint: &Checkpoint,
    output: impl AsRef<Path>,
    options: &QuantizeOptions,
    progress: impl FnMut(Progress),
) -> Result<u64> {
    let output = output.as_ref();
    let failed = |cause| Error::Write { path: output.into(), cause };
    if output.is_dir() {
        return Err(failed(ErrorKind::IsADirectory.into()));
    }
    if !options.overwrite && output.symlink_metadata().is_ok() {
        return Err(Error::Exists { path: output.into() });
    }
    let (tensors, sources) = plan(checkpoint, options.mix)?;
    let metadata = metadata(checkpoint, options.mix)?;

    // `create_new` gives the file the usual permissions, where a temporary file's own are private.
    let mut builder = tempfile::Builder::new();
    let folder = output.parent().unwrap_or(output);
    let partial = builder.prefix("neap-").suffix(".partial").make_in(folder, |path| File::create_new(path));
    let partial = partial.map_err(failed)?;
    let mut writer = Writer::new(BufWriter::new(partial.as_file()), &metadata, &tensors).map_err(failed)?;
    let pool = ThreadPoolBuilder::new().num_threads(options.threads.map_or(0, NonZeroUsize::get)).build();
    let pool = pool.map_err(|cause| failed(io::Error::other(cause)))?;
    stream(&tensors, &sources, &pool, options.cancel, |bytes| writer.write(bytes).map_err(failed), progress)?;
    writer.finish().map_err(failed)?;
    let size = partial.as_file().sync_all().and_then(|()| partial.as_file().metadata()).map_err(failed)?.len();

    match if options.overwrite { partial.persist(output) } else { partial.persist_noclobber(output) } {
        Ok(_) => Ok(size),
        Err(refusal) if refusal.error.kind() == ErrorKind::AlreadyExists => Err(Error::Exists { path: output.into() }),
        Err(refusal) => Err(failed(refusal.error)),
    }
}

/// Each output tensor, and the stored tensors that it is made of.
fn plan(checkpoint: &Checkpoint, mix: Mix) -> Result<(Vec<TensorInfo>, Vec<Vec<&Stored>>)> {
    let config = checkpoint.config();
    let planned = config.roles(config.layers).map(|(role, layer)| {
        let (name, dtype) = (role.name(Format::Gguf, layer, 0), mix.dtype(role, layer, config));
        Ok((TensorInfo { name, dtype, shape: role.shape(config) }, checkpoint.parts(role, layer)?))
    });
    planned.collect()
}

fn metadata(checkpoint: &Checkpoint, mix: Mix) -> Result<Metadata> {
    let mut config = checkpoint.config().clone();
    let (mut token_ids, _) = checkpoint.token_ids()?;
    // The published DELETE and SPLIT would make an earlier release look like 2.2 to other readers.
    if checkpoint.release() != Release::V2_2 {
        (token_ids.delete, token_ids.split) = (config.token_ids.delete, config.token_ids.split);
    }
    config.token_ids = token_ids;

    let mut metadata = tokenizer::write(checkpoint.tokenizer()?, config.vocab_size, checkpoint.path())?;
    let inherited = checkpoint.weights().metadata().into_iter().flatten();
    let is_credit = |key: &str| {
        ["general.license", "general.author", "general.base_model"].iter().any(|credit| key.starts_with(credit))
    };
    metadata.extend(inherited.filter(|(key, _)| is_credit(key)).map(|(key, value)| (key.clone(), value.clone())));
    metadata.extend(config.to_gguf());
    metadata.extend(checkpoint.name().map(|name| (NAME.written(), name.into())));
    metadata.insert(RELEASE.written(), checkpoint.release().to_string().into());
    metadata.insert("general.file_type".into(), mix.file_type().into());
    metadata.insert("general.quantization_version".into(), 2_u32.into());
    Ok(metadata)
}

/// Converts a round of pieces on the pool while this thread writes the round before.
fn stream(
    tensors: &[TensorInfo],
    sources: &[Vec<&Stored>],
    pool: &ThreadPool,
    cancel: Option<&AtomicBool>,
    mut write: impl FnMut(&[u8]) -> Result<()>,
    mut progress: impl FnMut(Progress),
) -> Result<()> {
    let round_size = (32 * pool.current_num_threads()).min(MOST_PIECES_IN_A_ROUND);
    let mut pieces = tensors
        .iter()
        .zip(sources)
        .flat_map(|(tensor, parts)| parts.iter().flat_map(|part| Piece::split(&tensor.name, part, tensor.dtype)));
    let total =
        tensors.iter().flat_map(|tensor| tensor.dtype.tensor_bytes(&tensor.shape)).map(|size| size as u64).sum();
    let (mut done, mut converted) = (0, Vec::<Vec<u8>>::new());
    loop {
        progress(Progress { done, total });
        if cancel.is_some_and(|flag| flag.load(Ordering::Relaxed)) {
            return Err(Error::Cancelled);
        }
        let round: Vec<_> = pieces.by_ref().take(round_size).collect();
        if round.is_empty() && converted.is_empty() {
            return Ok(());
        }
        let mut next = Ok(Vec::new());
        pool.in_place_scope(|scope| {
            scope.spawn(|_| next = round.par_iter().with_max_len(1).map(Piece::convert).collect());
            converted.iter().try_for_each(|bytes| write(bytes))
        })?;
        done += converted.iter().map(|bytes| bytes.len() as u64).sum::<u64>();
        converted = next?;
    }
}
