//! The pages with examples of their own, as doctests. The others quote the crates beside this one.
#![cfg(doctest)]

#[doc = include_str!("../../../README.md")]
struct Readme;

#[doc = include_str!("../../../docs/async.md")]
struct Async;

#[doc = include_str!("../../../docs/choosing.md")]
struct Choosing;

#[doc = include_str!("../../../docs/diagnosing.md")]
struct Diagnosing;

#[doc = include_str!("../../../docs/from-go.md")]
struct FromGo;

#[doc = include_str!("../../../docs/libraries.md")]
struct Libraries;

#[doc = include_str!("../../../docs/groups.md")]
struct Groups;

#[doc = include_str!("../../../docs/networking.md")]
struct Networking;

#[doc = include_str!("../../../docs/preemption.md")]
struct Preemption;

#[doc = include_str!("../../../docs/replay.md")]
struct Replay;

#[doc = include_str!("../../../docs/thread-locals.md")]
struct ThreadLocals;

#[doc = include_str!("../../../docs/testing-your-code.md")]
struct TestingYourCode;
