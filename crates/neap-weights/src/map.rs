//! The one place where files are mapped.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;

use bytes::Bytes;
use memmap2::Mmap;

/// Maps all of `file`. The mapping lasts as long as any slice of the result.
pub fn map(file: &File) -> io::Result<Bytes> {
    // SAFETY: the mapping is read-only, and is sound while no one rewrites or truncates the file in place. No process
    // can enforce that, so `Weights::open` documents it.
    let mapping = unsafe { Mmap::map(file) }?;
    Ok(Bytes::from_owner(mapping))
}

/// Asks for a whole mapping to be read in huge pages. A system that has none refuses, which costs only speed.
pub fn prefer_huge_pages(mapping: &Bytes) {
    #[cfg(target_os = "linux")]
    // SAFETY: this advice changes no contents and no permissions.
    let _ = unsafe {
        rustix::mm::madvise(mapping.as_ptr().cast_mut().cast(), mapping.len(), rustix::mm::Advice::LinuxHugepage)
    };
    let _ = mapping;
}
