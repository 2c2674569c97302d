//! Makes a public policy of a [`Ranked`](super::Ranked).

/// Gives `struct $name<T>(Ranked<T, _>)`, which has a `new`, its settings and its `Policy`. The
/// struct has its preset's name. Any further arguments are the settings that its ranking keeps.
macro_rules! ranked_policy {
    ($name:ident $(, $setting:ident)*) => {
        const _: () = {
            use std::time::{Duration, Instant};
            use std::{fmt, iter};

            use gmp_core::policy::{
                G, GroupInfo, M, P, Policy, Processors, Reason, Start, Stop, Tracking, Wake,
            };
            use $crate::ranked::RankedLocal;

            impl<T: G> Default for $name<T> {
                fn default() -> Self {
                    Self::new()
                }
            }

            impl<T: G> fmt::Debug for $name<T> {
                fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                    let name = stringify!($name);
                    f.debug_tuple(name).field(&self.0.tuning).finish()
                }
            }

            impl<T: G> Policy<T> for $name<T> {
                type Local = RankedLocal;
                /// The P's number.
                type Remote = usize;

                fn add_processor(&self, id: usize) -> (RankedLocal, usize) {
                    (self.0.add_processor(id), id)
                }

                fn enqueue(&self, local: Option<&mut RankedLocal>, g: T, reason: Reason) -> Wake {
                    self.0.enqueue(local.as_deref(), g, reason)
                }

                #[inline]
                fn enqueue_with(
                    &self,
                    local: Option<&mut RankedLocal>,
                    g: T,
                    reason: Reason,
                    processors: &impl Processors<G = T, Remote = usize>,
                ) -> Wake {
                    self.0.enqueue_with(local.as_deref(), g, reason, processors)
                }

                #[inline]
                fn next(
                    &self,
                    local: &mut RankedLocal,
                    p: &impl P<G = T, Remote = usize>,
                    m: &impl M,
                ) -> Option<T> {
                    self.0.next(local, p, m)
                }

                fn has_work<'a>(
                    &self,
                    own: &usize,
                    peers: impl Iterator<Item = &'a usize>,
                ) -> bool {
                    self.0.has_work(iter::once(*own).chain(peers.copied()))
                }

                fn throttled_until<'a>(
                    &self,
                    own: &usize,
                    peers: impl Iterator<Item = &'a usize>,
                ) -> Option<Instant> {
                    self.0
                        .throttled_until(iter::once(*own).chain(peers.copied()))
                }

                fn evict(&self, local: &mut RankedLocal) -> Vec<T> {
                    self.0.evict(local)
                }

                fn uses_run_next(&self, reason: Reason) -> bool {
                    self.0.uses_run_next(reason)
                }

                fn join_runs_child(&self) -> bool {
                    self.0.tuning.join_runs_child
                }

                fn streak(&self) -> u32 {
                    $crate::ranked::STREAK
                }

                fn time_slice(&self) -> Duration {
                    self.0.tuning.slice
                }

                fn sweep(&self, local: &mut RankedLocal) -> usize {
                    self.0.sweep(local)
                }

                fn name(&self) -> String {
                    $crate::Spec::text_of(stringify!($name), |settings| {
                        settings.slice = self.0.tuning.slice;
                        settings.ageing = self.0.tuning.ageing;
                        settings.preempt = self.0.tuning.preempts;
                        $(settings.$setting = self.0.ranking.$setting;)*
                    })
                }

                fn local_len(&self, id: &usize) -> usize {
                    self.0.local_len(*id)
                }

                fn global_len(&self) -> usize {
                    self.0.global_len()
                }

                fn resized(&self, procs: usize) {
                    self.0.resized(procs);
                }

                fn tracking(&self) -> Tracking {
                    Tracking::Sampled
                }

                #[inline]
                fn running(
                    &self,
                    local: &mut RankedLocal,
                    g: &T,
                    start: Start,
                ) -> Option<Duration> {
                    if local.note_start(start) {
                        return None;
                    }
                    self.0.running(local, g, start)
                }

                #[inline]
                fn stopping(&self, local: &mut RankedLocal, g: &T, stop: Stop) {
                    if !local.note_stop(stop) {
                        self.0.stopping(local, g, stop);
                    }
                }

                fn charge(&self, local: &mut RankedLocal, group: &GroupInfo, ran: Duration) {
                    self.0.charge(local, group, ran);
                }

                #[inline]
                fn may_follow(&self, local: &mut RankedLocal, _current: &T, g: &T) -> bool {
                    self.0.may_follow(local, g)
                }

                fn preempts(&self) -> bool {
                    self.0.tuning.preempts
                }

                fn shutting_down(&self) {
                    self.0.shutting_down();
                }
            }
        };
    };
}

/// As [`ranked_policy`], and also the `new` and the setters, for a `$ranking` that has no state: it
/// goes only by what each G says of itself.
macro_rules! fixed_rank_policy {
    ($name:ident, $ranking:ident) => {
        $crate::ranked::ranked_policy!($name);

        impl<T: gmp_core::policy::G> $name<T> {
            /// With the preset's settings.
            pub fn new() -> Self {
                let tuning = $crate::ranked::Tuning::new(gmp_core::policy::DEFAULT_TIME_SLICE, 61);
                Self($crate::ranked::Ranked::new($ranking, tuning))
            }

            /// How long a G may keep a P while its equals wait; 10 ms by default.
            #[must_use]
            pub fn time_slice(mut self, length: std::time::Duration) -> Self {
                self.0.tuning.slice = length;
                self
            }

            /// The oldest G on a P gets one take in this many; 61 by default. With 0 it can starve.
            #[must_use]
            pub fn ageing(mut self, takes: u64) -> Self {
                self.0.tuning.ageing = takes;
                self
            }

            /// Whether a G that becomes runnable stops a less urgent one, as it does by default.
            #[must_use]
            pub fn preempt(mut self, enabled: bool) -> Self {
                self.0.tuning.preempts = enabled;
                self
            }
        }
    };
}

pub(crate) use {fixed_rank_policy, ranked_policy};
