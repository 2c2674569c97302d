//! Other people's crates, unmodified, on goroutines with gmp-intercept: they park, their results are
//! right, and a context ends their waits.
//!
//! The tests of Redis and PostgreSQL start servers of their own. Where a server is not installed they
//! say that they are skipped, unless `GMP_TEST_SERVERS` is `required`.
#![cfg(all(target_os = "linux", target_env = "gnu"))]

mod example;
mod pipes;
mod postgres;
mod redis;
mod servers;
mod support;
mod tungstenite;
mod ureq;
