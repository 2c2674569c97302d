//! Turns entries into bytes.

use std::io::{self, Write};

use super::{
    Action, Actor, Entry, FORMAT_VERSION, MAGIC, MAX_BLOCK, MAX_TEXT, Step, checksum, tag,
};

/// A block is full at this size. It is small enough that little is lost when a program is killed.
const FULL: usize = 32 << 10;

/// Entries on their way to a [`Writer`]. Adding one does no I/O.
#[derive(Clone, Debug, Default)]
pub(crate) struct Block {
    bytes: Vec<u8>,
    last_at: u64,
}

impl Block {
    /// One that allocates no more if it is written as soon as it is [full](Self::is_full).
    pub(crate) fn new() -> Self {
        Self {
            bytes: Vec::with_capacity(FULL + 2 * MAX_TEXT),
            last_at: 0,
        }
    }

    /// Whether it is time to write it. It can take 30 times as much.
    pub(crate) fn is_full(&self) -> bool {
        self.bytes.len() >= FULL
    }

    /// Whether it holds no entry.
    pub(crate) fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    fn push(&mut self, entry: &Entry) {
        match *entry {
            Entry::Step(ref step) => self.push_step(step),
            Entry::Runtime { procs, ref policy } => {
                self.tagged(tag::RUNTIME, &[procs.into()]);
                self.text(policy);
            }
            Entry::Site { id, ref name } => {
                self.tagged(tag::SITE, &[id.into()]);
                self.text(name);
            }
            Entry::Group {
                id,
                ref name,
                weight,
                priority,
                cap,
            } => {
                self.tagged(tag::GROUP, &[id]);
                self.text(name);
                let cap = option(cap.map(f64::to_bits));
                self.numbers(&[weight.into(), zigzag(priority.into()), cap]);
            }
            Entry::Lost { steps } => self.tagged(tag::LOST, &[steps]),
            Entry::End { at } => self.tagged(tag::END, &[at]),
        }
    }

    /// Adds a step.
    pub(crate) fn push_step(&mut self, step: &Step) {
        let (actor, thread) = match step.actor {
            Actor::Goroutine(id) => (id, 0),
            Actor::Thread(id) => (id, tag::THREAD),
        };
        let flags = thread | (step.checkpoints as u8) << tag::CHECKPOINTS_SHIFT;
        let later_by = step.at.wrapping_sub(self.last_at).cast_signed();
        self.last_at = step.at;
        let mut put = |kind: u8, fields: &[u64]| {
            self.tagged(kind | flags, &[actor, zigzag(later_by), step.burst]);
            self.numbers(fields);
        };
        match step.action {
            Action::Compute => put(tag::COMPUTE, &[]),
            Action::Spawn {
                child,
                site,
                group,
                priority,
                deadline,
            } => {
                let (priority, deadline) = (zigzag(priority.into()), option(deadline));
                put(tag::SPAWN, &[child, site.into(), group, priority, deadline]);
            }
            Action::Join { goroutine } => put(tag::JOIN, &[goroutine]),
            Action::Exit => put(tag::EXIT, &[]),
            Action::Yield => put(tag::YIELD, &[]),
            Action::Sleep { time } => put(tag::SLEEP, &[time]),
            Action::SleepUntil { due } => put(tag::SLEEP_UNTIL, &[due]),
            Action::Network { at_least, at_most } => put(tag::NETWORK, &[at_least, at_most]),
            Action::Block { call, time } => put(tag::BLOCK, &[call as u64, time]),
            Action::Create { object } => put(tag::CREATE, &[object]),
            Action::Lock { object, shared } => put(tag::LOCK, &[object, shared.into()]),
            Action::Unlock { object, shared } => put(tag::UNLOCK, &[object, shared.into()]),
            Action::Send { object, capacity } => {
                put(tag::SEND, &[object, option(capacity.map(u64::from))]);
            }
            Action::Receive { object } => put(tag::RECEIVE, &[object]),
            Action::Acquire {
                object,
                permits,
                total,
            } => put(tag::ACQUIRE, &[object, permits.into(), total.into()]),
            Action::Release { object, permits } => put(tag::RELEASE, &[object, permits.into()]),
            Action::Signal { object } => put(tag::SIGNAL, &[object]),
            Action::Await { object } => put(tag::AWAIT, &[object]),
            Action::Wake { goroutine } => put(tag::WAKE, &[goroutine]),
            Action::Park => put(tag::PARK, &[]),
            Action::SetGroup { group } => put(tag::SET_GROUP, &[group]),
            Action::SetPriority { priority } => put(tag::SET_PRIORITY, &[zigzag(priority.into())]),
        }
    }

    fn tagged(&mut self, tag: u8, fields: &[u64]) {
        self.bytes.push(tag);
        self.numbers(fields);
    }

    fn numbers(&mut self, numbers: &[u64]) {
        for &(mut rest) in numbers {
            while rest >= 0x80 {
                self.bytes.push(rest as u8 | 0x80);
                rest >>= 7;
            }
            self.bytes.push(rest as u8);
        }
    }

    fn text(&mut self, text: &str) {
        let text = &text[..text.floor_char_boundary(MAX_TEXT)];
        self.numbers(&[text.len() as u64]);
        self.bytes.extend(text.as_bytes());
    }
}

fn zigzag(number: i64) -> u64 {
    ((number << 1) ^ (number >> 63)).cast_unsigned()
}

fn option(number: Option<u64>) -> u64 {
    number.map_or(0, |number| number.saturating_add(1))
}

/// Writes a step log. One that is dropped before [`finish`](Self::finish) leaves a file that was
/// cut short.
#[derive(Debug)]
pub struct Writer<W> {
    output: W,
    own: Block,
}

impl<W: Write> Writer<W> {
    /// Writes the header. `output` needs no buffer.
    ///
    /// # Errors
    /// Those of `output`, as for every method.
    pub fn new(mut output: W) -> io::Result<Self> {
        output.write_all(&[&MAGIC[..], &FORMAT_VERSION.to_le_bytes()].concat())?;
        let own = Block::new();
        Ok(Self { output, own })
    }

    /// Adds an entry to a block, and writes that once it is full. A text is cut to 1,024 bytes.
    pub fn write(&mut self, entry: &Entry) -> io::Result<()> {
        self.own.push(entry);
        if self.own.is_full() {
            self.flush()?;
        }
        Ok(())
    }

    /// Writes the entries so far and then those of `block`, which it empties.
    ///
    /// # Errors
    /// Also if the block has grown past 1 MiB.
    pub(crate) fn write_block(&mut self, block: &mut Block) -> io::Result<()> {
        self.flush()?;
        write_block(&mut self.output, block)
    }

    /// Writes the entries so far.
    pub fn flush(&mut self) -> io::Result<()> {
        write_block(&mut self.output, &mut self.own)?;
        self.output.flush()
    }

    /// Writes [`Entry::End`], and returns the output.
    pub fn finish(mut self, at: u64) -> io::Result<W> {
        self.own.push(&Entry::End { at });
        self.flush()?;
        Ok(self.output)
    }
}

fn write_block(output: &mut impl Write, block: &mut Block) -> io::Result<()> {
    if block.bytes.len() > MAX_BLOCK {
        let cause = "a block of steps has grown past 1 MiB";
        return Err(io::Error::new(io::ErrorKind::InvalidInput, cause));
    }
    if !block.is_empty() {
        let length = block.bytes.len() as u32;
        let head = [length, !length, checksum(&block.bytes)].map(u32::to_le_bytes);
        output.write_all(head.as_flattened())?;
        output.write_all(&block.bytes)?;
        block.bytes.clear();
        block.last_at = 0;
    }
    Ok(())
}
