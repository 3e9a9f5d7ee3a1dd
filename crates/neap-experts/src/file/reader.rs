//! Positioned reads that leave nothing in the page cache, which would count against a container's limit and hold
//! each expert twice.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use memmap2::MmapMut;
use neap_ir::Mlp;
use neap_quant::HostTensor;

use crate::{Error, ExpertId, Result};

/// Direct reads start and end on the disk's blocks, which are at most this large.
const ALIGNMENT: usize = 4096;

/// Finds a matrix's file, and where its bytes start there.
pub type Locate<'a> = dyn Fn(&HostTensor) -> Option<(&'a Path, u64)> + 'a;

/// The memory that `expert` is read into.
pub(crate) fn slot_bytes(expert: &Mlp) -> usize {
    expert.matrices().into_iter().map(span).sum()
}

fn span(matrix: &HostTensor) -> usize {
    matrix.bytes().len().next_multiple_of(ALIGNMENT) + ALIGNMENT
}

/// One slot's memory. Views of it are counted, so it can't be written while one is alive.
#[derive(Clone)]
pub(super) struct Buffer(Arc<MmapMut>);

impl Buffer {
    /// The system commits the memory when it is first read into.
    pub fn new(bytes: u64) -> Result<Self> {
        let memory = MmapMut::map_anon(bytes as usize)
            .map_err(|error| Error::System(format!("no memory for an expert of {bytes} bytes: {error}")))?;
        #[cfg(target_os = "linux")]
        let _ = memory.advise(memmap2::Advice::HugePage);
        Ok(Self(Arc::new(memory)))
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

struct Source {
    path: PathBuf,
    file: File,
}

/// Where every expert is.
pub(super) struct Reader {
    sources: Vec<Source>,
    /// The graph's own views, for their types and shapes. Their bytes are never touched.
    experts: Vec<Arc<[Mlp]>>,
    /// For each layer, expert and matrix, its source and offset.
    places: Vec<Vec<[(usize, u64); 3]>>,
}

impl Reader {
    pub fn open(experts: &[Arc<[Mlp]>], locate: &Locate<'_>) -> Result<Self> {
        let (mut sources, mut numbers) = (Vec::new(), HashMap::new());
        let mut place = |matrix: &HostTensor| {
            let (path, offset) = locate(matrix).ok_or_else(|| Error::Invalid("an expert is in no file".into()))?;
            let number = *numbers.entry(path).or_insert(sources.len());
            if number == sources.len() {
                let file =
                    open_uncached(path).map_err(|error| Error::System(format!("{}: {error}", path.display())))?;
                sources.push(Source { path: path.to_owned(), file });
            }
            Ok((number, offset))
        };
        let mut places_of = |expert: &Mlp| Ok([place(&expert.gate)?, place(&expert.up)?, place(&expert.down)?]);
        let places = experts.iter().map(|layer| layer.iter().map(&mut places_of).collect()).collect::<Result<_>>()?;
        Ok(Self { sources, experts: experts.to_vec(), places })
    }

    /// Reads an expert into `buffer`, and returns its size.
    pub fn read(&self, id: ExpertId, buffer: &mut Buffer) -> neap_ir::Result<u64> {
        let in_use = || neap_ir::Error::File("an expert was kept past its wave, so its slot can't be reused".into());
        let mut rest = &mut Arc::get_mut(&mut buffer.0).ok_or_else(in_use)?[..];
        let expert = &self.experts[id.layer][id.expert];
        for (matrix, (source, offset)) in expert.matrices().into_iter().zip(self.places[id.layer][id.expert]) {
            let (Source { path, file }, lead) = (&self.sources[source], offset % ALIGNMENT as u64);
            let (own, later) = rest.split_at_mut(span(matrix));
            rest = later;
            read_at_least(file, offset - lead, lead as usize + matrix.bytes().len(), own).map_err(|error| {
                let (path, ExpertId { layer, expert }) = (path.display(), id);
                neap_ir::Error::File(format!("{path}: expert {expert} of routed layer {layer} can't be read: {error}"))
            })?;
        }
        Ok(expert.bytes() as u64)
    }

    /// The expert that has been read into `buffer`.
    pub fn view(&self, id: ExpertId, buffer: &Buffer) -> Mlp {
        let (bytes, mut start) = (Bytes::from_owner(buffer.clone()), 0);
        let (matrices, places) = (self.experts[id.layer][id.expert].matrices(), self.places[id.layer][id.expert]);
        let [gate, up, down] = [0, 1, 2].map(|index| {
            let (matrix, first) = (matrices[index], start + (places[index].1 % ALIGNMENT as u64) as usize);
            start += span(matrix);
            HostTensor::new(bytes.slice(first..first + matrix.bytes().len()), matrix.dtype(), matrix.shape())
                .expect("a copy has its original's size")
        });
        Mlp { gate, up, down }
    }
}

/// Reads whole blocks, as far as the file has them, until `needed` bytes are in.
fn read_at_least(file: &File, offset: u64, needed: usize, buffer: &mut [u8]) -> io::Result<()> {
    #[cfg(unix)]
    use std::os::unix::fs::FileExt;
    #[cfg(windows)]
    use std::os::windows::fs::FileExt;

    let (buffer, mut filled) = (&mut buffer[..needed.next_multiple_of(ALIGNMENT)], 0);
    while filled < needed {
        #[cfg(unix)]
        let read = file.read_at(&mut buffer[filled..], offset + filled as u64);
        #[cfg(windows)]
        let read = file.seek_read(&mut buffer[filled..], offset + filled as u64);
        match read {
            Ok(0) => return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the file has been truncated")),
            Ok(count) => filled += count,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

/// A file system that can't bypass its cache is read through it.
fn open_uncached(path: &Path) -> io::Result<File> {
    let file = File::open(path)?;
    #[cfg(target_os = "linux")]
    let _ = rustix::fs::fcntl_setfl(&file, rustix::fs::OFlags::DIRECT);
    #[cfg(target_vendor = "apple")]
    let _ = rustix::fs::fcntl_nocache(&file, true);
    Ok(file)
}
