//! Telling the policy of each run, and charging its time to a group.
//!
//! A *run* is a time during which one G holds one P. Whoever has the P's private half makes these
//! calls: as a rule its M, but the taker if the P is retaken. So the policy always gets its `Local`,
//! and a P's starts and stops take turns whatever becomes of the G's thread.
//!
//! | the P | its clock |
//! |---|---|
//! | starts a run | goes on from the last reading, unless it was paused |
//! | stops a run | is read and charged, unless it [samples](crate::policy::Tracking::Sampled) |
//! | goes on to another group | is read and charged, if runs have gone untimed |
//! | spins, or leaves its M | the same, and then pauses |

use std::time::Duration;

use super::Scheduler;
use crate::goroutine::{Goroutine, GroupIndex, Runnable};
use crate::policy::{Policy, Site, Start, StartReason, Stop, StopReason};
use crate::processor::{Private, Processor};
use crate::util::clock::coarse_millis;

impl<Pol: Policy<Runnable>> Scheduler<Pol> {
    /// Whether runs are timed, for the policy or for groups. Once true, this stays true.
    #[inline]
    pub(crate) fn is_timing_runs(&self) -> bool {
        self.observer.times_runs()
    }

    /// A G is about to be put in a group, whose time must be known under any policy.
    pub(super) fn begin_timing_runs(&self) {
        if self.observer.begin_timing_runs() {
            // An M asks only after a search, and could go on with direct switches for a whole slice.
            self.preempt_all();
        }
    }

    /// Starts a run of `g` on `p`, and returns whether the policy has given it a slice of zero. The
    /// caller keeps `group` alive.
    #[inline(always)]
    pub(crate) fn start_run(
        &self,
        p: &Processor<Pol>,
        private: &mut Private<Pol>,
        g: &'static Goroutine,
        group: GroupIndex,
        reason: StartReason,
    ) -> bool {
        if !private.clock.is_timing(group) {
            self.time_group(p, private, group);
        }
        p.run.goroutine.set(Some(g));
        if !self.settings.tracks_runs() {
            return false;
        }
        let start = Start::new(reason, private.clock.read_at);
        let slice = Runnable::look_at(g, |g| self.policy.running(&mut private.queues, g, start));
        if reason == StartReason::Inherited {
            return false;
        }
        p.run.set_slice(slice);
        slice == Some(Duration::ZERO)
    }

    #[inline(always)]
    pub(crate) fn stop_run(
        &self,
        p: &Processor<Pol>,
        private: &mut Private<Pol>,
        g: &'static Goroutine,
        reason: StopReason,
        site: Option<Site>,
    ) {
        // A run that had to be cut short is likely to have been a long one.
        let is_voluntary = matches!(
            reason,
            StopReason::Yielded | StopReason::Parked | StopReason::Ended
        );
        let ran = if is_voluntary && private.clock.skip(coarse_millis()) {
            Duration::ZERO
        } else {
            self.charge(p, private)
        };
        if self.settings.tracks_runs() {
            let mut stop = Stop::new(reason, ran, private.clock.read_at);
            stop.site = site;
            Runnable::look_at(g, |g| self.policy.stopping(&mut private.queues, g, stop));
        }
        // Pairs with `Machine::after_stop_by_taker`.
        p.run.goroutine.set(None);
    }

    /// The length of the P's present time slice.
    pub(crate) fn slice_length(&self, p: &Processor<Pol>) -> Duration {
        p.run.slice().unwrap_or(self.settings.time_slice)
    }

    /// Tells the policy that `g` has ended. Its record must not be free yet.
    #[inline(always)]
    pub(crate) fn report_end(&self, g: &'static Goroutine) {
        if self.settings.tracks_runs() {
            Runnable::look_at(g, |g| self.policy.ended(g));
        }
    }

    /// The P leaves its M. If it has a run, that stops for `reason`.
    pub(crate) fn leave_run(
        &self,
        p: &Processor<Pol>,
        private: &mut Private<Pol>,
        reason: StopReason,
    ) {
        if let Some(g) = p.run.goroutine.get() {
            self.stop_run(p, private, g, reason, None);
        }
        self.pause_clock(p, private);
    }

    /// Makes the time from now until the P's next run count for nobody.
    #[inline(never)]
    pub(crate) fn pause_clock(&self, p: &Processor<Pol>, private: &mut Private<Pol>) {
        if private.clock.has_untimed_runs {
            self.charge(p, private);
        }
        p.run.set_since(None);
        private.clock.group = None;
    }

    /// The nanoseconds that `group` has run for, and that no P has charged yet.
    pub(super) fn uncharged(&self, group: GroupIndex) -> u64 {
        let now = self.now();
        let each = self.processors_in_use();
        each.map(|p| p.run.uncharged(group, now)).sum()
    }

    /// Makes the P's time count for `group`, whose G is about to run.
    #[inline(never)]
    fn time_group(&self, p: &Processor<Pol>, private: &mut Private<Pol>, group: GroupIndex) {
        if private.clock.group.is_none() {
            self.read_clock(p, private);
        } else if private.clock.has_untimed_runs {
            self.charge(p, private);
        }
        private.clock.group = Some(group.share());
        p.run.set_group(group);
    }

    /// Charges the time since the last reading to the group that has used it, and returns it.
    #[inline(never)]
    fn charge(&self, p: &Processor<Pol>, private: &mut Private<Pol>) -> Duration {
        let ran = self.read_clock(p, private);
        let group = private.clock.group.as_ref().expect("a run was timed");
        group.charge(ran.as_nanos() as u64);
        if self.settings.tracks_runs() {
            let group = group.index().info();
            self.policy.charge(&mut private.queues, group, ran);
        }
        ran
    }

    #[inline(always)]
    fn read_clock(&self, p: &Processor<Pol>, private: &mut Private<Pol>) -> Duration {
        let passed =
            private
                .clock
                .read(self.instant_now(), coarse_millis(), self.settings.tracking);
        let since = match p.run.since() {
            Some(since) => since + passed.as_nanos() as u64,
            None => self.nanos(private.clock.read_at),
        };
        p.run.set_since(Some(since));
        passed
    }
}
