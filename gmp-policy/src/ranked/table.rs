//! A table that any thread may read, and that grows without moving its values.

use std::sync::OnceLock;

/// How many values are made at once. Each later chunk holds as many as all before it.
const FIRST: usize = 16;

/// A value for each index, made no later than it is first asked for.
pub(crate) struct Table<V> {
    first: Box<[V; FIRST]>,
    chunks: [OnceLock<Box<[V]>>; 24],
}

impl<V: Default> Table<V> {
    pub(crate) fn new() -> Self {
        Self {
            first: Box::default(),
            chunks: Default::default(),
        }
    }

    #[inline(always)]
    pub(crate) fn get(&self, index: usize) -> &V {
        match self.first.get(index) {
            Some(value) => value,
            None => self.get_later(index),
        }
    }

    #[inline(never)]
    fn get_later(&self, index: usize) -> &V {
        let chunk = (index / FIRST).ilog2() as usize;
        let len = FIRST << chunk;
        let values = self.chunks[chunk].get_or_init(|| (0..len).map(|_| V::default()).collect());
        &values[index - len]
    }
}
