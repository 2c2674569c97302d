//! The file that a program is recorded in: a log of its goroutines' steps, apart from any policy.
//!
//! A timeline says what the scheduler did with the goroutines. A step log says what they asked of
//! it, so that a simulator can put the same requests to another policy, or to more Ps. Each [`Step`]
//! is a burst on the CPU and the [`Action`] that ended it.
//!
//! ```
//! use gmp_core::steplog::{Action, Actor, Entry, Reader, Step, Writer};
//!
//! let step = Step::new(Actor::Goroutine(1), 900, 700, Action::Exit);
//! let mut writer = Writer::new(Vec::new())?;
//! writer.write(&Entry::Step(step))?;
//! let file = writer.finish(1000)?;
//!
//! let mut reader = Reader::new(&file[..])?;
//! assert_eq!(reader.next().transpose()?, Some(Entry::Step(step)));
//! assert_eq!(reader.next().transpose()?, Some(Entry::End { at: 1000 }));
//! assert!(reader.next().is_none() && !reader.was_cut_short());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # The bytes
//!
//! | part | holds |
//! |---|---|
//! | header | the 8 bytes of [`MAGIC`], and [`FORMAT_VERSION`] as a `u32` |
//! | block, any number | three `u32`s: the length of its entries, that length with each bit flipped, and their FNV-1a hash; then the entries, at most 1 MiB |
//! | entry | a tag byte, and its fields in the order of their declaration |
//!
//! A `u32` is little-endian, and a field is a LEB128 number. A signed number is zigzag-encoded, an
//! option is 0 or one more than its value, and a text is its length and its UTF-8. A step's time is
//! the difference from that of the step before it in its block.
//!
//! Each block stands alone, so each P can fill its own. The file is therefore not in the order
//! of time, and a [`Site`](Entry::Site) or a [`Group`](Entry::Group) may come after its first use.

mod entry;
mod read;
mod write;

pub use self::entry::{Action, Actor, Call, Checkpoints, Entry, Step};
pub use self::read::{ReadError, Reader};
pub(crate) use self::write::Block;
pub use self::write::Writer;

/// The first bytes of a step log. As in PNG's, the first is not text.
pub const MAGIC: [u8; 8] = *b"\x89GMPREC\n";

/// The version that [`Writer`] writes, and the newest that [`Reader`] reads.
pub const FORMAT_VERSION: u32 = 1;

/// The most bytes of entries in a block, and so the most that a reader holds.
const MAX_BLOCK: usize = 1 << 20;

/// The most bytes of a text. A longer one is cut.
const MAX_TEXT: usize = 1024;

/// The low five bits of a tag say what kind of entry follows. In a step's tag, the next two hold its
/// [`Checkpoints`], and the top one is set if its actor is a thread.
mod tag {
    pub(super) const KIND: u8 = 0x1f;
    pub(super) const CHECKPOINTS_SHIFT: u8 = 5;
    pub(super) const THREAD: u8 = 0x80;

    pub(super) const COMPUTE: u8 = 0;
    pub(super) const SPAWN: u8 = 1;
    pub(super) const JOIN: u8 = 2;
    pub(super) const EXIT: u8 = 3;
    pub(super) const YIELD: u8 = 4;
    pub(super) const SLEEP: u8 = 5;
    pub(super) const SLEEP_UNTIL: u8 = 6;
    pub(super) const NETWORK: u8 = 7;
    pub(super) const BLOCK: u8 = 8;
    pub(super) const CREATE: u8 = 9;
    pub(super) const LOCK: u8 = 10;
    pub(super) const UNLOCK: u8 = 11;
    pub(super) const SEND: u8 = 12;
    pub(super) const RECEIVE: u8 = 13;
    pub(super) const ACQUIRE: u8 = 14;
    pub(super) const RELEASE: u8 = 15;
    pub(super) const SIGNAL: u8 = 16;
    pub(super) const AWAIT: u8 = 17;
    pub(super) const WAKE: u8 = 18;
    pub(super) const PARK: u8 = 19;
    pub(super) const SET_GROUP: u8 = 20;
    pub(super) const SET_PRIORITY: u8 = 21;

    pub(super) const RUNTIME: u8 = 27;
    pub(super) const SITE: u8 = 28;
    pub(super) const GROUP: u8 = 29;
    pub(super) const LOST: u8 = 30;
    pub(super) const END: u8 = 31;
}

/// FNV-1a. Any change to one byte changes it.
fn checksum(bytes: &[u8]) -> u32 {
    let add = |hash: u32, &byte: &u8| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193);
    bytes.iter().fold(0x811c_9dc5, add)
}
