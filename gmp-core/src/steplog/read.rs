//! Turns bytes into entries, and trusts none of them.

use std::io::{self, Read};

use super::{
    Action, Actor, Call, Checkpoints, Entry, FORMAT_VERSION, MAGIC, MAX_BLOCK, MAX_TEXT, Step,
    checksum, tag,
};
use crate::policy::MAX_WEIGHT;

/// The length of the file's header, and of each block's.
const HEADER: usize = 12;

/// Why a step log cannot be read.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ReadError {
    /// The input failed.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// It has no bytes.
    #[error("the file is empty")]
    Empty,
    /// It ends before its version.
    #[error("the recording was cut short within its header")]
    CutInHeader,
    /// It does not start with [`MAGIC`].
    #[error("the file is not a recording, such as GMP_DEBUG=record=FILE writes")]
    Foreign,
    /// It has this format version.
    #[error(
        "the recording has format version {0}, which takes a newer gmp: this one reads up to \
         version {FORMAT_VERSION}"
    )]
    Newer(u32),
    /// Its bytes are not those that were written.
    #[error("the recording is damaged near byte {offset}: {cause}")]
    #[non_exhaustive]
    Damaged {
        /// Where the block or the entry starts.
        offset: u64,
        /// What is wrong with it.
        cause: &'static str,
    },
}

/// The entries of a step log, in the order of the file. It holds one block at a time, and ends after
/// its first error.
#[derive(Debug)]
pub struct Reader<R> {
    input: R,
    /// How many bytes have been taken from the input.
    taken: u64,
    block: Vec<u8>,
    /// Where the block's next entry starts.
    position: usize,
    last_at: u64,
    /// The input ended within this block, so it has no checksum to match.
    is_last_and_partial: bool,
    has_seen_end: bool,
    has_stopped: bool,
    was_cut_short: bool,
}

impl<R: Read> Reader<R> {
    /// Reads the header. `input` needs no buffer.
    ///
    /// # Errors
    /// It is not that of a step log of a known version.
    pub fn new(input: R) -> Result<Self, ReadError> {
        let mut reader = Self {
            input,
            taken: 0,
            block: Vec::new(),
            position: 0,
            last_at: 0,
            is_last_and_partial: false,
            has_seen_end: false,
            has_stopped: false,
            was_cut_short: false,
        };
        let length = reader.fill(HEADER)?;
        if length == 0 {
            return Err(ReadError::Empty);
        } else if !MAGIC.starts_with(&reader.block[..length.min(MAGIC.len())]) {
            return Err(ReadError::Foreign);
        } else if length < HEADER {
            return Err(ReadError::CutInHeader);
        }
        reader.position = HEADER;
        match reader.header_words()[2] {
            0 => Err(damaged(MAGIC.len() as u64, "there is no format version 0")),
            1..=FORMAT_VERSION => Ok(reader),
            version => Err(ReadError::Newer(version)),
        }
    }

    /// Whether the input ended before an [`Entry::End`]. Ask once the entries have run out: they
    /// were all those that are whole.
    pub fn was_cut_short(&self) -> bool {
        self.was_cut_short
    }

    /// Replaces the block with up to `length` bytes of input, and returns how many there were.
    fn fill(&mut self, length: usize) -> io::Result<usize> {
        self.block.clear();
        (self.position, self.last_at) = (0, 0);
        let mut part = self.input.by_ref().take(length as u64);
        let found = part.read_to_end(&mut self.block)?;
        self.taken += found as u64;
        Ok(found)
    }

    fn header_words(&self) -> [u32; 3] {
        let (words, _) = self.block.as_chunks();
        std::array::from_fn(|index| u32::from_le_bytes(words[index]))
    }

    /// Returns false at the end of the input.
    fn next_block(&mut self) -> Result<bool, ReadError> {
        let start = self.taken;
        let found = self.fill(HEADER)?;
        if self.has_seen_end && found > 0 {
            return Err(damaged(start, "there is more after its end"));
        } else if found < HEADER {
            return Ok(false);
        }
        // Without the flipped copy, a length that damage has raised would look like a cut.
        let [length, flipped, sum] = self.header_words();
        if length != !flipped || !(1..=MAX_BLOCK).contains(&(length as usize)) {
            return Err(damaged(start, "a block has a wrong length"));
        }
        self.is_last_and_partial = self.fill(length as usize)? < length as usize;
        if !self.is_last_and_partial && checksum(&self.block) != sum {
            return Err(damaged(start, "a block does not match its checksum"));
        }
        Ok(true)
    }

    fn next_entry(&mut self) -> Result<Option<Entry>, ReadError> {
        if self.position == self.block.len() && (self.is_last_and_partial || !self.next_block()?) {
            return Ok(None);
        }
        let mut fields = Fields(&self.block[self.position..]);
        let offset = self.taken - fields.0.len() as u64;
        if self.has_seen_end {
            return Err(damaged(offset, "there is more after its end"));
        }
        match fields.entry(&mut self.last_at) {
            Ok(entry) => {
                self.position = self.block.len() - fields.0.len();
                self.has_seen_end = matches!(entry, Entry::End { .. });
                Ok(Some(entry))
            }
            Err(UNFINISHED) if self.is_last_and_partial => Ok(None),
            Err(cause) => Err(damaged(offset, cause)),
        }
    }
}

impl<R: Read> Iterator for Reader<R> {
    type Item = Result<Entry, ReadError>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.has_stopped {
            return None;
        }
        let next = self.next_entry().transpose();
        self.has_stopped = !matches!(next, Some(Ok(_)));
        self.was_cut_short = next.is_none() && !self.has_seen_end;
        next
    }
}

fn damaged(offset: u64, cause: &'static str) -> ReadError {
    ReadError::Damaged { offset, cause }
}

const UNFINISHED: &str = "an entry runs past the end of its block";
const OUT_OF_RANGE: &str = "a number is out of range";

/// The error says what is wrong with the bytes.
type Decoded<T> = Result<T, &'static str>;

/// The rest of a block.
struct Fields<'a>(&'a [u8]);

impl Fields<'_> {
    fn entry(&mut self, last_at: &mut u64) -> Decoded<Entry> {
        Ok(match self.byte()? {
            tag::RUNTIME => Entry::Runtime {
                procs: self.number()?,
                policy: self.text()?,
            },
            tag::SITE => Entry::Site {
                id: self.number()?,
                name: self.text()?,
            },
            tag::GROUP => self.group()?,
            tag::LOST => Entry::Lost {
                steps: self.number()?,
            },
            tag::END => Entry::End { at: self.number()? },
            tag => Entry::Step(self.step(tag, last_at)?),
        })
    }

    fn group(&mut self) -> Decoded<Entry> {
        let (id, name) = (self.number()?, self.text()?);
        let (weight, priority) = (self.number()?, self.signed()?);
        let cap = self.option()?.map(f64::from_bits);
        if !(1..=MAX_WEIGHT).contains(&weight) || !cap.is_none_or(|cap| cap > 0.0 && cap <= 1.0) {
            return Err("a group's weight or cap is out of range");
        }
        Ok(Entry::Group {
            id,
            name,
            weight,
            priority,
            cap,
        })
    }

    fn step(&mut self, tag: u8, last_at: &mut u64) -> Decoded<Step> {
        let actor = match tag & tag::THREAD {
            0 => Actor::Goroutine(self.number()?),
            _ => Actor::Thread(self.number()?),
        };
        *last_at = last_at.wrapping_add_signed(self.signed()?);
        let checkpoints = [Checkpoints::Unknown, Checkpoints::Seen, Checkpoints::Absent];
        let index = usize::from((tag & !tag::THREAD) >> tag::CHECKPOINTS_SHIFT);
        Ok(Step {
            actor,
            at: *last_at,
            burst: self.number()?,
            checkpoints: *checkpoints.get(index).ok_or(OUT_OF_RANGE)?,
            action: self.action(tag & tag::KIND)?,
        })
    }

    #[rustfmt::skip] // One line for each kind makes a table of it.
    fn action(&mut self, kind: u8) -> Decoded<Action> {
        let calls = [Call::Syscall, Call::Blocking, Call::Unannounced];
        Ok(match kind {
            tag::COMPUTE => Action::Compute,
            tag::SPAWN => Action::Spawn {
                child: self.number()?,
                site: self.number()?,
                group: self.number()?,
                priority: self.signed()?,
                deadline: self.option()?,
            },
            tag::JOIN => Action::Join { goroutine: self.number()? },
            tag::EXIT => Action::Exit,
            tag::YIELD => Action::Yield,
            tag::SLEEP => Action::Sleep { time: self.number()? },
            tag::SLEEP_UNTIL => Action::SleepUntil { due: self.number()? },
            tag::NETWORK => Action::Network { at_least: self.number()?, at_most: self.number()? },
            tag::BLOCK => Action::Block { call: self.one_of(&calls)?, time: self.number()? },
            tag::CREATE => Action::Create { object: self.number()? },
            tag::LOCK => Action::Lock { object: self.number()?, shared: self.flag()? },
            tag::UNLOCK => Action::Unlock { object: self.number()?, shared: self.flag()? },
            tag::SEND => Action::Send { object: self.number()?, capacity: self.option()? },
            tag::RECEIVE => Action::Receive { object: self.number()? },
            tag::ACQUIRE => Action::Acquire { object: self.number()?, permits: self.number()?, total: self.number()? },
            tag::RELEASE => Action::Release { object: self.number()?, permits: self.number()? },
            tag::SIGNAL => Action::Signal { object: self.number()? },
            tag::AWAIT => Action::Await { object: self.number()? },
            tag::WAKE => Action::Wake { goroutine: self.number()? },
            tag::PARK => Action::Park,
            tag::SET_GROUP => Action::SetGroup { group: self.number()? },
            tag::SET_PRIORITY => Action::SetPriority { priority: self.signed()? },
            _ => return Err("an entry is of no known kind"),
        })
    }

    fn byte(&mut self) -> Decoded<u8> {
        self.0.split_off_first().copied().ok_or(UNFINISHED)
    }

    fn number<T: TryFrom<u64>>(&mut self) -> Decoded<T> {
        let mut number = 0;
        for shift in (0..u64::BITS).step_by(7) {
            let byte = self.byte()?;
            number |= u128::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return narrow(narrow::<u128, u64>(number)?);
            }
        }
        Err(OUT_OF_RANGE)
    }

    fn signed<T: TryFrom<i64>>(&mut self) -> Decoded<T> {
        let zigzag: u64 = self.number()?;
        narrow((zigzag >> 1).cast_signed() ^ -(zigzag & 1).cast_signed())
    }

    fn option<T: TryFrom<u64>>(&mut self) -> Decoded<Option<T>> {
        self.number::<u64>()?.checked_sub(1).map(narrow).transpose()
    }

    fn one_of<T: Copy>(&mut self, values: &[T]) -> Decoded<T> {
        let index: usize = self.number()?;
        values.get(index).copied().ok_or(OUT_OF_RANGE)
    }

    fn flag(&mut self) -> Decoded<bool> {
        self.one_of(&[false, true])
    }

    fn text(&mut self) -> Decoded<String> {
        let length: usize = self.number()?;
        if length > MAX_TEXT {
            return Err("a text is too long");
        }
        let bytes = self.0.split_off(..length).ok_or(UNFINISHED)?;
        String::from_utf8(bytes.to_vec()).map_err(|_| "a text is not UTF-8")
    }
}

fn narrow<Wide, T: TryFrom<Wide>>(number: Wide) -> Decoded<T> {
    T::try_from(number).map_err(|_| OUT_OF_RANGE)
}
