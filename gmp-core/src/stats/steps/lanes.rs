//! How steps get from those who take them to the file, in bounded memory.
//!
//! Each M fills a block in a [`Lane`] of its own, and queues it when it is full. The writing thread
//! takes the queue and every lane's block in each period. It holds no lock while it writes, so a
//! slow disk never stops an M. Once the queue is at its limit, full blocks are dropped and counted.

use std::io::{self, Write};
use std::mem;
use std::sync::{Arc, Mutex};

use crossbeam_utils::CachePadded;

use crate::context::on_machine_tls;
use crate::steplog::{Block, Entry, Step, Writer};
use crate::util::lock;

/// The most full blocks that wait for the writer. With those that it has taken, they are 16 MiB.
const MAX_QUEUED: usize = 256;

/// Its lock is seldom contended: only the writer shares it with the M.
pub(super) type Lane = CachePadded<Mutex<Filling>>;

pub(super) struct Filling {
    block: Block,
    steps: u64,
}

impl Filling {
    fn new() -> Self {
        Self {
            block: Block::new(),
            steps: 0,
        }
    }
}

/// Takes what `lane` holds. It allocates before it locks, since an allocator that wakes a G would
/// come back here with a step.
fn empty(lane: &Lane) -> Filling {
    let new = Filling::new();
    mem::replace(&mut lock(lane), new)
}

#[derive(Default)]
pub(crate) struct Lanes {
    all: Mutex<Vec<Arc<Lane>>>,
    queue: Mutex<Queue>,
}

#[derive(Default)]
struct Queue {
    full: Vec<Block>,
    /// Sites and groups, which later steps rely on. They are dropped only with a closed queue.
    definitions: Vec<Entry>,
    lost_steps: u64,
    is_closed: bool,
}

impl Lanes {
    pub(super) fn add(&self) -> Arc<Lane> {
        let lane = Arc::new(CachePadded::new(Mutex::new(Filling::new())));
        let mut all = lock(&self.all);
        // Once the queue is closed, no writer drops the lanes of Ms that have ended.
        if lock(&self.queue).is_closed {
            all.clear();
        }
        all.push(Arc::clone(&lane));
        lane
    }

    /// Call it where the monitor cannot suspend the thread. It uses none of a G's thread-locals.
    pub(super) fn push(&self, lane: &Lane, step: &Step) {
        let mut filling = lock(lane);
        filling.block.push_step(step);
        filling.steps += 1;
        let is_full = filling.block.is_full();
        drop(filling);
        if is_full {
            on_machine_tls(|| self.enqueue(empty(lane)));
        }
    }

    fn enqueue(&self, filled: Filling) {
        let mut queue = lock(&self.queue);
        if queue.full.len() < MAX_QUEUED && !queue.is_closed {
            queue.full.push(filled.block);
        } else {
            queue.lost_steps += filled.steps;
        }
    }

    pub(crate) fn define(&self, entry: Entry) {
        let mut queue = lock(&self.queue);
        if !queue.is_closed {
            queue.definitions.push(entry);
        }
    }

    /// Nobody will write any more.
    pub(crate) fn close(&self) {
        *lock(&self.queue) = Queue {
            is_closed: true,
            ..Queue::default()
        };
    }

    /// Writes all that has been added so far. Returns how many steps were lost since the last call.
    pub(crate) fn write_to(&self, writer: &mut Writer<impl Write>) -> io::Result<u64> {
        // The lanes are emptied first, and all at once. Whatever came before their steps is then in
        // the queue, and a file that ends here has every M's steps up to nearly the same moment.
        let mut partial = Vec::new();
        lock(&self.all).retain(|lane| {
            let is_in_use = Arc::strong_count(lane) > 1;
            if lock(lane).steps > 0 {
                partial.push(empty(lane).block);
            }
            is_in_use
        });
        let queue = mem::take(&mut *lock(&self.queue));
        for entry in &queue.definitions {
            writer.write(entry)?;
        }
        if let steps @ 1.. = queue.lost_steps {
            writer.write(&Entry::Lost { steps })?;
        }
        for mut block in queue.full.into_iter().chain(partial) {
            writer.write_block(&mut block)?;
        }
        writer.flush()?;
        Ok(queue.lost_steps)
    }
}
