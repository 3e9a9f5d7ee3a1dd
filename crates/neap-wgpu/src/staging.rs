//! Host-visible buffers that are kept and reused. `Queue::write_buffer` would allocate on every call.

use std::sync::mpsc::{Receiver, sync_channel};

use neap_ir::{Error, Result};
use wgpu::{BufferUsages, MapMode};

use crate::context::Context;

enum State {
    Unmapped,
    Mapping(Receiver<Result<(), wgpu::BufferAsyncError>>, Option<wgpu::SubmissionIndex>),
    Mapped,
}

/// A buffer that the host and the device use in turn.
pub struct Staging {
    buffer: wgpu::Buffer,
    mode: MapMode,
    state: State,
}

impl Staging {
    pub fn new(context: &Context, mode: MapMode, size: u64) -> Result<Self> {
        let usage = match mode {
            MapMode::Write => BufferUsages::MAP_WRITE | BufferUsages::COPY_SRC,
            MapMode::Read => BufferUsages::MAP_READ | BufferUsages::COPY_DST,
        };
        Ok(Self { buffer: context.buffer("a transfer", size, usage)?, mode, state: State::Unmapped })
    }

    pub fn size(&self) -> u64 {
        self.buffer.size()
    }

    /// Makes room for `size` bytes. Growing loses the contents.
    pub fn reserve(&mut self, context: &Context, size: u64) -> Result<()> {
        if size > self.size() {
            *self = Self::new(context, self.mode, size + size / 4)?;
        }
        Ok(())
    }

    /// Hands it to the device, for copies.
    pub fn for_device(&mut self, context: &Context) -> Result<wgpu::Buffer> {
        if !matches!(self.state, State::Unmapped) {
            self.for_host(context)?;
            self.buffer.unmap();
            self.state = State::Unmapped;
        }
        Ok(self.buffer.clone())
    }

    /// Asks to have it back as soon as `submission` is done.
    pub fn recall(&mut self, submission: Option<wgpu::SubmissionIndex>) {
        if matches!(self.state, State::Unmapped) {
            let (sender, receiver) = sync_channel(1);
            self.buffer.map_async(self.mode, .., move |result| _ = sender.send(result));
            self.state = State::Mapping(receiver, submission);
        }
    }

    /// Waits until the host has it.
    pub fn for_host(&mut self, context: &Context) -> Result<()> {
        self.recall(None);
        if let State::Mapping(receiver, submission) = std::mem::replace(&mut self.state, State::Unmapped) {
            context.wait(submission)?;
            // Another thread's wait may be the one that calls back.
            let answer = receiver.recv_timeout(context.patience.unwrap_or(std::time::Duration::MAX));
            answer.map_err(unmappable)?.map_err(unmappable)?;
        }
        self.state = State::Mapped;
        Ok(())
    }

    /// `offset` is a multiple of 8, and the length one of 4.
    pub fn write(&mut self, context: &Context, offset: u64, bytes: &[u8]) -> Result<()> {
        self.for_host(context)?;
        if !bytes.is_empty() {
            self.buffer
                .get_mapped_range_mut(offset..offset + bytes.len() as u64)
                .map_err(unmappable)?
                .copy_from_slice(bytes);
            context.counters().uploaded_bytes += bytes.len() as u64;
        }
        Ok(())
    }

    pub fn read(&mut self, context: &Context) -> Result<wgpu::BufferView> {
        self.for_host(context)?;
        self.buffer.get_mapped_range(..).map_err(unmappable)
    }
}

fn unmappable(error: impl std::fmt::Display) -> Error {
    Error::Device(format!("a transfer with the GPU failed: {error}"))
}

/// Streams bytes to the device through two buffers, filling one while the other is copied.
pub struct Uploader<'a> {
    pub context: &'a Context,
    ring: [Staging; 2],
    /// Each pending copy's target, offset there and length. Their sources lie end to end in the ring's first buffer.
    copies: Vec<(wgpu::Buffer, u64, u64)>,
    filled: u64,
}

impl<'a> Uploader<'a> {
    /// `expected` is about how many bytes will be written.
    pub fn new(context: &'a Context, expected: u64) -> Result<Self> {
        let staging = || Staging::new(context, MapMode::Write, expected.clamp(64 << 10, 32 << 20));
        Ok(Self { context, ring: [staging()?, staging()?], copies: Vec::new(), filled: 0 })
    }

    /// `offset` and the length are multiples of 16.
    pub fn write(&mut self, target: &wgpu::Buffer, mut offset: u64, mut bytes: &[u8]) -> Result<()> {
        while !bytes.is_empty() {
            let length = (self.ring[0].size() - self.filled).min(bytes.len() as u64);
            let (now, later) = bytes.split_at(length as usize);
            self.ring[0].write(self.context, self.filled, now)?;
            match self.copies.last_mut() {
                Some((last, start, so_far)) if last == target && *start + *so_far == offset => *so_far += length,
                _ => self.copies.push((target.clone(), offset, length)),
            }
            (bytes, offset, self.filled) = (later, offset + length, self.filled + length);
            if self.filled == self.ring[0].size() {
                self.flush()?;
            }
        }
        Ok(())
    }

    /// A new buffer that holds `values`, and then zeros to a multiple of 32 of them.
    pub fn constant<T: bytemuck::Pod>(&mut self, what: &str, values: &[T]) -> Result<wgpu::Buffer> {
        let mut padded = values.to_vec();
        padded.resize(values.len().max(1).next_multiple_of(32), T::zeroed());
        let buffer = self.context.storage(what, size_of_val(&padded[..]) as u64)?;
        self.write(&buffer, 0, bytemuck::cast_slice(&padded))?;
        Ok(buffer)
    }

    /// Submits the pending copies. Later submissions see them.
    pub fn flush(&mut self) -> Result<()> {
        let (source, mut encoder, mut from) = (self.ring[0].for_device(self.context)?, self.context.encoder(), 0);
        for (target, offset, length) in self.copies.drain(..) {
            encoder.copy_buffer_to_buffer(&source, from, &target, offset, length);
            from += length;
        }
        self.ring[0].recall(self.context.submit(encoder));
        self.ring.swap(0, 1);
        self.filled = 0;
        Ok(())
    }
}
