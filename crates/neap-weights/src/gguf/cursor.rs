//! Reads a header without trusting any count or length in it.

use bytes::Bytes;

/// Far more than the largest tokenizer needs. It bounds the work that a damaged length in a large file can cause.
const LONGEST_HEADER: usize = 128 << 20;
const LONGEST_NAME: usize = 1024;

pub struct Cursor<'a> {
    bytes: &'a Bytes,
    position: usize,
}

impl<'a> Cursor<'a> {
    pub fn new(bytes: &'a Bytes) -> Self {
        Self { bytes, position: 0 }
    }

    pub fn position(&self) -> usize {
        self.position
    }

    /// Everything read since `start`.
    pub fn since(&self, start: usize) -> Bytes {
        self.bytes.slice(start..self.position)
    }

    /// Checks that `size` more bytes can be read.
    fn expect(&self, size: u64) -> Result<usize, String> {
        let (end, length) = (size.saturating_add(self.position as u64), self.bytes.len());
        if end > LONGEST_HEADER as u64 {
            Err(format!("the header would reach byte {end}, past the limit of {LONGEST_HEADER}"))
        } else if end > length as u64 {
            Err(format!("the header reaches byte {end}, past the file's {length}; is the file truncated?"))
        } else {
            Ok(size as usize)
        }
    }

    pub fn take(&mut self, size: u64) -> Result<&'a [u8], String> {
        let taken = &self.bytes[self.position..][..self.expect(size)?];
        self.position += taken.len();
        Ok(taken)
    }

    pub fn fixed<const SIZE: usize>(&mut self) -> Result<[u8; SIZE], String> {
        let mut bytes = [0; SIZE];
        bytes.copy_from_slice(self.take(SIZE as u64)?);
        Ok(bytes)
    }

    pub fn u32(&mut self) -> Result<u32, String> {
        self.fixed().map(u32::from_le_bytes)
    }

    pub fn u64(&mut self) -> Result<u64, String> {
        self.fixed().map(u64::from_le_bytes)
    }

    /// A count of `what`, each of which takes at least `size` bytes.
    pub fn count(&mut self, what: &str, size: u64) -> Result<usize, String> {
        let count = self.u64()?;
        self.expect(count.saturating_mul(size)).map_err(|reason| format!("with {count} {what}, {reason}"))?;
        Ok(count as usize)
    }

    pub fn string_bytes(&mut self) -> Result<&'a [u8], String> {
        let length = self.count("bytes in a string", 1)?;
        self.take(length as u64)
    }

    pub fn string(&mut self) -> Result<&'a str, String> {
        str::from_utf8(self.string_bytes()?).map_err(|cause| cause.to_string())
    }

    /// A key or a tensor's name.
    pub fn name(&mut self) -> Result<&'a str, String> {
        match self.string()? {
            name if name.len() > LONGEST_NAME => Err(format!("a name can't be {} bytes long", name.len())),
            name => Ok(name),
        }
    }
}
