//! Writes a GGUF file front to back.

use std::collections::{HashSet, VecDeque};
use std::io::{self, ErrorKind, Read, Write};

use neap_quant::DType;

use super::value::write_string;
use super::{MAGIC, MOST_DIMENSIONS, Metadata, alignment, types};

/// A tensor that will be written.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TensorInfo {
    /// Its name.
    pub name: String,
    /// Its type.
    pub dtype: DType,
    /// Its dimensions, outermost first.
    pub shape: Vec<usize>,
}

/// Writes the header at once, then takes the tensors' bytes in order, in pieces of any size. It never seeks.
#[derive(Debug)]
pub struct Writer<W> {
    out: W,
    alignment: u64,
    position: u64,
    /// The bytes still to come of each unfinished tensor.
    remaining: VecDeque<usize>,
}

impl<W: Write> Writer<W> {
    /// Writes the header. Tensors that GGUF can't describe give [`ErrorKind::InvalidInput`].
    pub fn new(out: W, metadata: &Metadata, tensors: &[TensorInfo]) -> io::Result<Self> {
        let alignment = alignment(metadata).map_err(invalid)?;
        let mut header = MAGIC.to_vec();
        header.extend(3_u32.to_le_bytes());
        header.extend((tensors.len() as u64).to_le_bytes());
        header.extend((metadata.len() as u64).to_le_bytes());
        for (key, value) in metadata {
            write_string(key, &mut header);
            header.extend(value.kind().to_le_bytes());
            value.write(&mut header);
        }

        let (mut names, mut remaining, mut offset) = (HashSet::new(), VecDeque::new(), 0_u64);
        for TensorInfo { name, dtype, shape } in tensors {
            let size = dtype.tensor_bytes(shape).map_err(|cause| invalid(format!("tensor {name:?}: {cause}")))?;
            if !names.insert(name) || shape.len() > MOST_DIMENSIONS {
                return Err(invalid(format!("tensor {name:?} is listed twice or has too many dimensions")));
            }
            write_string(name, &mut header);
            header.extend((shape.len() as u32).to_le_bytes());
            header.extend(shape.iter().rev().flat_map(|&size| (size as u64).to_le_bytes()));
            header.extend(types::number(*dtype).to_le_bytes());
            header.extend(offset.to_le_bytes());
            let end = offset.checked_add(size as u64).and_then(|end| end.checked_next_multiple_of(alignment));
            offset = end.ok_or_else(|| invalid("the tensors are too large for one file"))?;
            remaining.extend((size > 0).then_some(size));
        }

        let mut writer = Self { out, alignment, position: 0, remaining };
        writer.append(&header)?;
        writer.pad()?;
        Ok(writer)
    }

    /// Writes the next bytes of tensor data. They may run on from one tensor into the next.
    pub fn write(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            let remaining = self.remaining.pop_front().ok_or_else(|| invalid("more data than the tensors hold"))?;
            let (now, later) = bytes.split_at(remaining.min(bytes.len()));
            self.append(now)?;
            match remaining - now.len() {
                0 => self.pad()?,
                left => self.remaining.push_front(left),
            }
            bytes = later;
        }
        Ok(())
    }

    /// Checks that every tensor is whole, flushes, and returns the output.
    pub fn finish(mut self) -> io::Result<W> {
        if !self.remaining.is_empty() {
            return Err(invalid(format!("{} tensors are unfinished", self.remaining.len())));
        }
        self.out.flush()?;
        Ok(self.out)
    }

    fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.position += bytes.len() as u64;
        self.out.write_all(bytes)
    }

    fn pad(&mut self) -> io::Result<()> {
        let padding = self.position.next_multiple_of(self.alignment) - self.position;
        self.position += io::copy(&mut io::repeat(0).take(padding), &mut self.out)?;
        Ok(())
    }
}

fn invalid(reason: impl Into<String>) -> io::Error {
    io::Error::new(ErrorKind::InvalidInput, reason.into())
}
