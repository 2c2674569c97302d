//! A table that any thread may read, and that grows without moving its values.

use std::sync::OnceLock;

/// How many values the first chunk holds. Each later one holds twice as many as the one before.
const FIRST_CHUNK: usize = 8;

/// A value for each index, made when it is first asked for.
pub(crate) struct Table<V> {
    chunks: [OnceLock<Box<[V]>>; 24],
}

impl<V: Default> Table<V> {
    pub(crate) fn new() -> Self {
        Self {
            chunks: Default::default(),
        }
    }

    #[inline]
    pub(crate) fn get(&self, index: usize) -> &V {
        let position = index + FIRST_CHUNK;
        let chunk = (position.ilog2() - FIRST_CHUNK.ilog2()) as usize;
        let len = FIRST_CHUNK << chunk;
        let values = self.chunks[chunk].get_or_init(|| (0..len).map(|_| V::default()).collect());
        &values[position - len]
    }
}
