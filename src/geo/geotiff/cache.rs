//! Caches decoded blocks in memory or, above `MAX_MEMORY_BYTES`, in a temporary file.
//!
//! A strip spans the image width, so without a cache every window would decode whole strips again.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::sync::{Mutex, MutexGuard, PoisonError};

const MAX_MEMORY_BYTES: usize = 96 << 20;
/// The default capacity, used even if fewer blocks are required, because windows overlap.
const DEFAULT_CAPACITY_BYTES: usize = 32 << 20;

/// A direct-mapped cache: block `n` uses slot `n % slots.len()`, so consecutive blocks never conflict.
pub(super) struct BlockCache {
    slots: Vec<Mutex<CacheEntry>>,
    block_bytes: usize,
    /// The temporary file, created on the first write; `None` for an in-memory cache.
    disk: Option<Mutex<Option<File>>>,
}

#[derive(Default)]
struct CacheEntry {
    block_index: Option<usize>,
    bytes: Vec<u8>,
}

/// The locked cache slot of one block.
pub(super) struct CacheSlot<'a> {
    contents: MutexGuard<'a, CacheEntry>,
    block: usize,
    /// The temporary file and the slot's byte offset in it.
    disk: Option<(&'a Mutex<Option<File>>, u64)>,
}

impl BlockCache {
    /// Creates a cache for at least `min_slots` of the image's `block_count` blocks.
    pub fn new(block_bytes: usize, min_slots: usize, block_count: usize) -> Self {
        let slot_count = min_slots.max(DEFAULT_CAPACITY_BYTES / block_bytes).min(block_count);
        let disk = (slot_count * block_bytes > MAX_MEMORY_BYTES).then(Mutex::default);
        Self { slots: (0..slot_count).map(|_| Mutex::default()).collect(), block_bytes, disk }
    }

    pub fn lock_slot(&self, block: usize) -> CacheSlot<'_> {
        let slot_index = block % self.slots.len();
        let contents = self.slots[slot_index].lock().unwrap_or_else(PoisonError::into_inner);
        CacheSlot {
            contents,
            block,
            disk: self.disk.as_ref().map(|disk| (disk, (slot_index * self.block_bytes) as u64)),
        }
    }
}

impl CacheSlot<'_> {
    pub fn is_filled(&self) -> bool {
        self.contents.block_index == Some(self.block)
    }

    /// Writes `bytes` at `offset` in the block. The slot is invalid until [`Self::mark_filled`] is called.
    pub fn write_at(&mut self, offset: usize, bytes: &[u8]) -> io::Result<()> {
        self.contents.block_index = None;
        if self.disk.is_some() {
            return self.access_file(offset, |file| io::Write::write_all(file, bytes));
        }
        self.contents.bytes.truncate(offset);
        self.contents.bytes.extend_from_slice(bytes);
        Ok(())
    }

    pub fn mark_filled(&mut self) {
        self.contents.block_index = Some(self.block);
    }

    pub fn read_at(&self, offset: usize, bytes: &mut [u8]) -> io::Result<()> {
        match self.disk {
            Some(_) => self.access_file(offset, |file| file.read_exact(bytes)),
            None => self.contents.bytes.get(offset..).unwrap_or_default().read_exact(bytes),
        }
    }

    fn access_file(&self, offset: usize, operation: impl FnOnce(&mut File) -> io::Result<()>) -> io::Result<()> {
        let Some((disk, start)) = self.disk else { return Ok(()) };
        let mut disk = disk.lock().unwrap_or_else(PoisonError::into_inner);
        let file = match &mut *disk {
            Some(file) => file,
            none => none.insert(tempfile::tempfile()?),
        };
        file.seek(SeekFrom::Start(start + offset as u64))?;
        operation(file)
    }
}
