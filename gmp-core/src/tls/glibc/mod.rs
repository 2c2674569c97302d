//! Private blocks on glibc. The safety argument is at the head of the parent module.

#[allow(unsafe_code)]
mod arch;
#[allow(unsafe_code)]
mod block;
#[allow(unsafe_code)]
mod check;
mod inherited;
mod tcache;
#[cfg(test)]
mod tests;
mod tid;

pub(crate) use self::block::{PrivateTls, TlsBlock};
pub(crate) use self::tcache::TcacheDrain;
