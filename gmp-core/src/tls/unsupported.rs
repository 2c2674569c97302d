//! The same interface where there are no private blocks. Neither type has a value.

use std::convert::Infallible;
use std::io;
use std::ops::Range;

use super::ThreadPointer;

#[derive(Clone, Copy, Debug)]
pub(crate) struct PrivateTls(Infallible);

impl PrivateTls {
    pub(crate) fn get() -> Result<PrivateTls, &'static str> {
        Err("private thread-locals need Linux on x86-64 or aarch64, and a dynamically linked glibc")
    }

    pub(crate) fn region_len(self, _stack_size: usize) -> usize {
        match self.0 {}
    }

    pub(crate) fn current(self) -> ThreadPointer {
        match self.0 {}
    }

    pub(crate) fn install(self, _to: ThreadPointer) {
        match self.0 {}
    }

    pub(crate) fn visit<T>(self, _block: &mut TlsBlock, _work: impl FnOnce() -> T) -> T {
        match self.0 {}
    }

    pub(crate) fn on_this_cpu(self, _work: impl FnOnce()) {
        match self.0 {}
    }

    pub(crate) fn make_inheriting(self, _stack_size: usize) -> io::Result<TlsBlock> {
        match self.0 {}
    }

    pub(crate) fn make(self, _regions: &[Range<usize>]) -> Vec<io::Result<TlsBlock>> {
        match self.0 {}
    }
}

#[derive(Debug)]
pub(crate) struct TlsBlock(Infallible);

impl TlsBlock {
    pub(crate) fn pointer(&self) -> ThreadPointer {
        match self.0 {}
    }

    pub(crate) fn stack_top(&self) -> usize {
        match self.0 {}
    }

    pub(crate) fn retire(self) -> Result<(), (TlsBlock, io::Error)> {
        match self.0 {}
    }
}

#[derive(Default)]
pub(crate) struct TcacheDrain(());

impl TcacheDrain {
    pub(crate) fn empty(&mut self, tls: PrivateTls, _block: &mut TlsBlock) {
        match tls.0 {}
    }

    pub(crate) fn finish(self) {}
}
