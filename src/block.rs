//! Zeroed memory of a fixed size.

use std::ops::{Deref, DerefMut};

use memmap2::MmapMut;

/// From this size on, a block is mapped. The allocator would keep it after it is freed, once for
/// each thread, which takes the process past its memory limit.
const MAPPED_BYTES_MIN: usize = 2 << 20;

pub enum Block {
    Heap(Box<[u8]>),
    /// Only the pages that are written to become resident.
    Mapped(MmapMut),
}

impl Block {
    pub fn new(bytes: usize) -> Self {
        if bytes < MAPPED_BYTES_MIN {
            return Self::Heap(vec![0; bytes].into());
        }
        let out_of_memory = |_| std::alloc::handle_alloc_error(std::alloc::Layout::new::<u8>());
        Self::Mapped(MmapMut::map_anon(bytes).unwrap_or_else(out_of_memory))
    }
}

impl Deref for Block {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Self::Heap(bytes) => bytes,
            Self::Mapped(bytes) => bytes,
        }
    }
}

impl DerefMut for Block {
    fn deref_mut(&mut self) -> &mut [u8] {
        match self {
            Self::Heap(bytes) => bytes,
            Self::Mapped(bytes) => bytes,
        }
    }
}
