//! `select!`, which expands to calls of the public [`Select`](super::Select).

/// Waits until one of several channel operations is ready, completes that one, and runs its arm.
///
/// | arm | is ready when |
/// |---|---|
/// | `recv(receiver) -> result => ..` | there is a message, or all senders are gone |
/// | `send(sender, message) -> result => ..` | there is room or a receiver, or all receivers are gone |
/// | `default => ..` | no other arm is |
/// | `default(timeout) => ..` | no other arm has been for that long |
///
/// Of several ready arms, each is as likely to be chosen. The channels are evaluated first, in
/// order. Unlike in Go, a message is evaluated only once its arm is chosen, so it is not moved
/// otherwise. Keep that expression short: on a channel of capacity zero,
/// [the receiver is already waiting for it](crate::chan#a-select-that-sends).
///
/// A message may borrow mutably what holds a channel, as in `send(self.jobs, self.next_job())`. So
/// may the timeout and the other channels, if that channel is named by a variable or its fields:
/// such a name is looked up last.
///
/// ```
/// use std::time::Duration;
/// use gmp::chan::{bounded, never};
///
/// let (jobs, inbox) = bounded(1);
/// let mut received = Vec::new();
/// while received.len() < 2 {
///     gmp::select! {
///         send(jobs, received.len()) -> sent => sent.unwrap(),
///         recv(inbox) -> job => received.push(job.unwrap()),
///         recv(never::<()>()) -> _ => unreachable!(),
///         default(Duration::from_secs(1)) => break,
///     }
/// }
/// assert_eq!(received, [0, 1]);
/// ```
#[macro_export]
macro_rules! select {
    ($($arms:tt)*) => { $crate::__select!(@head new [] [] $($arms)*) };
}

/// Like [`select!`], but of several ready arms it chooses the first.
#[macro_export]
macro_rules! select_biased {
    ($($arms:tt)*) => { $crate::__select!(@head new_biased [] [] $($arms)*) };
}

/// Reads one arm at a time into `[cases]` and `[default]`, then writes the code. Hygiene makes the
/// `handle` and `index` of each arm distinct variables.
///
/// A case keeps the tokens between its parentheses as they were written, so that the rules at the
/// end can tell a plain name from an expression that does something.
#[doc(hidden)]
#[macro_export]
macro_rules! __select {
    (@head $new:ident $cases:tt $default:tt recv $arguments:tt -> $result:pat => $($rest:tt)*) => {
        $crate::__select!(@body $new $cases $default (handle index recv $arguments $result) $($rest)*)
    };
    (@head $new:ident $cases:tt $default:tt send $arguments:tt -> $result:pat => $($rest:tt)*) => {
        $crate::__select!(@body $new $cases $default (handle index send $arguments $result) $($rest)*)
    };
    (@head $new:ident $cases:tt [] default $(())? => $($rest:tt)*) => {
        $crate::__select!(@body $new $cases [] {try_select()} $($rest)*)
    };
    (@head $new:ident $cases:tt [] default($timeout:expr $(,)?) => $($rest:tt)*) => {
        $crate::__select!(@body $new $cases [] {select_timeout(timeout = $timeout)} $($rest)*)
    };
    (@head $new:ident [] []) => { ::core::compile_error!("a select needs at least one arm") };
    (@head $new:ident $cases:tt []) => {
        $crate::__select!(@head $new $cases
            [{select_timeout(timeout = ::core::time::Duration::MAX)} ::core::unreachable!()])
    };
    (@head $new:ident
        [$(($handle:ident $index:ident $op:ident $arguments:tt $result:pat) $body:expr;)*]
        [{$wait:ident($($name:ident = $timeout:expr)?)} $otherwise:expr]
    ) => {
        // A `match` keeps the temporaries of the channel expressions alive. Every borrow is moved
        // away before an arm runs, so that the arm may replace or drop its channel. The timeout
        // has a `let` of its own, so that its temporaries, such as a lock's guard, end there.
        match ($($crate::__select!(@early $arguments),)* $({ let $name: ::core::time::Duration = $timeout; $name },)?) {
            ($($handle,)* $($name,)?) => match ($($crate::__select!(@late $handle $arguments),)*) {
                ($($handle,)*) => {
                    let mut select = $crate::chan::Select::$new();
                    $(let $index = select.$op($handle);)*
                    let chosen = select.$wait($($name)?);
                    ::core::mem::drop(select);
                    $(if chosen.as_ref().is_ok_and(|chosen| chosen.index() == $index) {
                        let $result = $crate::__select!(@complete chosen $handle $op $arguments);
                        $body
                    } else)* {
                        ::core::mem::drop(chosen);
                        $otherwise
                    }
                }
            }
        }
    };
    (@head $($rest:tt)*) => {
        ::core::compile_error!(
            "expected `recv(receiver) -> result => ..`, `send(sender, message) -> result => ..`, \
             or at most one `default => ..` or `default(timeout) => ..`"
        )
    };

    (@body $new:ident [$($cases:tt)*] $default:tt ($($case:tt)*) $body:expr $(, $($rest:tt)*)?) => {
        $crate::__select!(@head $new [$($cases)* ($($case)*) $body;] $default $($($rest)*)?)
    };
    (@body $new:ident $cases:tt [] {$($wait:tt)*} $body:expr $(, $($rest:tt)*)?) => {
        $crate::__select!(@head $new $cases [{$($wait)*} $body] $($($rest)*)?)
    };
    (@body $new:ident $cases:tt $default:tt $head:tt $body:block $($rest:tt)*) => {
        $crate::__select!(@body $new $cases $default $head $body, $($rest)*)
    };
    (@body $($rest:tt)*) => { ::core::compile_error!("expected `,` after an arm that is not a block") };

    // A channel that is a variable or a field is borrowed late, after all other channels and the
    // timeout. Naming it has no effect, and those may need what holds it mutably.
    (@early ($(&)? $root:ident $(. $field:tt)* $(, $($message:tt)*)?)) => { () };
    (@early ($channel:expr $(, $($message:tt)*)?)) => { &$channel };
    (@late $handle:ident ($(&)? $root:ident $(. $field:tt)* $(, $($message:tt)*)?)) => {
        ($handle, &$root $(. $field)*).1
    };
    (@late $handle:ident $arguments:tt) => { $handle };

    (@complete $chosen:ident $handle:ident recv($from:expr $(,)?)) => { $chosen.unwrap().recv($handle) };
    // A variable borrows nothing, so it can do without the clone of the sender that `__detach`
    // makes.
    (@complete $chosen:ident $handle:ident send($to:expr, $message:ident $(,)?)) => {
        $chosen.unwrap().send($handle, $message)
    };
    (@complete $chosen:ident $handle:ident send($to:expr, $message:expr $(,)?)) => {
        $chosen.unwrap().__detach($handle).send($message)
    };
    (@complete $($rest:tt)*) => {
        ::core::compile_error!("expected `recv(receiver)` or `send(sender, message)`")
    };
}
