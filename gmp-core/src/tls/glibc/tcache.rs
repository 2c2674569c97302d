//! Empties the `malloc` cache of a block that is not in use.
//!
//! glibc keeps, for each thread, the last few freed chunks of each small size: its *tcache*, of up to
//! 240 kB. It empties that only when the thread ends, and has no call that would. So this does it with
//! `free` and `malloc` alone, on the block's thread-locals. For each size:
//!
//! 1. Free as many chunks as the cache can hold. It is now full, whatever it had before.
//! 2. Allocate that many. Each comes from the cache, which is now empty.
//!
//! Without the first step the second would not know when to stop, and a `malloc` that finds the cache
//! empty refills it. The chunks from one block serve the first step of the next. If a glibc has another
//! cache, or none, this is still a correct use of both calls, and only gains less.

use nix::errno::Errno;

use super::block::{Chunk, PrivateTls, TlsBlock, malloc_trim};

/// How many sizes are cached.
const SIZES: usize = 64;
/// Caches are not emptied beyond this many chunks of a size. glibc's default is 7 or 16.
const MOST_CHUNKS: usize = 32;
/// `malloc_trim` walks the whole heap under its locks, which is not worth it for less than this.
const WORTH_A_TRIM: usize = 1 << 20;

/// Empties one block's cache after another.
#[derive(Default)]
pub(crate) struct TcacheDrain {
    /// For each size, as many chunks as a cache holds.
    chunks: Vec<Vec<Chunk>>,
    /// The bytes that the caches have held.
    drained: usize,
}

impl TcacheDrain {
    pub(crate) fn empty(&mut self, tls: PrivateTls, block: &mut TlsBlock) {
        // A G may wait in the middle of any other allocator. glibc's calls nothing that could park.
        if !tls.has_glibc_malloc {
            return;
        }
        if self.chunks.is_empty() {
            let count = chunks_per_size();
            self.chunks = Vec::from_iter(sizes().map(|size| allocate(size, count)));
        }
        // Nothing in here may use the global allocator, which need not be glibc's.
        tls.visit(block, || {
            let errno = Errno::last_raw();
            for (size, chunks) in sizes().zip(&mut self.chunks) {
                let (count, mut ours) = (chunks.len(), [0; MOST_CHUNKS]);
                for (address, chunk) in ours.iter_mut().zip(chunks.drain(..)) {
                    *address = chunk.address();
                }
                chunks.extend((0..count).map(|_| Chunk::new(size)));
                let was_cached = |chunk: &&Chunk| !ours[..count].contains(&chunk.address());
                self.drained += size * chunks.iter().filter(was_cached).count();
            }
            Errno::set_raw(errno);
        });
    }

    /// Gives the system what the caches held.
    pub(crate) fn finish(self) {
        drop(self.chunks);
        if self.drained >= WORTH_A_TRIM {
            malloc_trim();
        }
    }
}

/// The largest request of each size. Chunks are 16 bytes apart, and 8 bytes of each are glibc's.
fn sizes() -> impl Iterator<Item = usize> {
    (0..SIZES).map(|index| 24 + 16 * index)
}

fn allocate(size: usize, count: usize) -> Vec<Chunk> {
    Vec::from_iter((0..count).map(|_| Chunk::new(size)))
}

/// How many chunks of one size a cache holds, which depends on glibc's version and on a tunable.
fn chunks_per_size() -> usize {
    // A size that is too large for glibc's fast bins, and that no `Vec` below has.
    const SIZE: usize = 1000;
    // A full cache from which `count` chunks were taken has room for just so many, and gives back the
    // last of them first. Beyond what it holds, the last finds no room.
    let holds = |&count: &usize| {
        let (filling, marked) = (allocate(SIZE, MOST_CHUNKS), allocate(SIZE, count));
        drop(filling);
        let _taken = allocate(SIZE, count);
        let last = marked.last().map(Chunk::address);
        drop(marked);
        Some(Chunk::new(SIZE).address()) == last
    };
    (1..=MOST_CHUNKS).take_while(holds).count()
}
