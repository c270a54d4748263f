//! What a long session must do to stay whole: reopen its events, and forget the dead.

use std::path::Path;

use anyhow::Result;
use fsprof_capture::event::Change;
use fsprof_capture::live::scope::{EventScope, Tasks};
use fsprof_capture::live::source::Rate;
use fsprof_capture::live::{scope, source};

use super::Session;
use super::pending::PendingEvent;
use super::wakeup::SidebandWakeup;

impl Session {
    /// Why nothing is being sampled at the moment.
    pub(crate) fn stoppage(&self) -> Option<&str> {
        self.scope_monitor.stoppage()
    }

    pub(super) fn reopen_if_stale(&mut self) {
        if self.scope_monitor.is_stale(self.members.running()) {
            let outcome = self.reopen();
            log::debug!("reopened the events: {outcome:?}");
            self.scope_monitor.reopened(outcome);
        }
    }

    /// The old events go first, since counters and locked memory may not suffice for both.
    fn reopen(&mut self) -> Result<()> {
        self.stop_sampling();
        self.collect();

        self.renew_scope()?;
        self.bpf.iter_mut().for_each(|bpf| bpf.ledgers.share_among(&self.scope.cpus));
        self.wakeup = SidebandWakeup::default();
        self.sideband.reopen(&self.scope).map_err(scope::explain)?;
        self.waiting.push((fsprof_capture::perf::now_ns(), PendingEvent::Gap));
        self.members.recount();
        if !self.is_paused {
            self.restart_sampling()?;
        }

        let cpus = &mut self.run.cpus;
        cpus.extend(self.scope.topology());
        cpus.sort_by_key(|cpu| cpu.id);
        cpus.dedup_by_key(|cpu| cpu.id);
        Ok(())
    }

    fn renew_scope(&mut self) -> Result<()> {
        self.scope = if self.run.per_task {
            EventScope::of_tasks(Tasks::Processes(
                self.members.running().iter().copied().collect(),
            ))?
        } else {
            EventScope {
                in_rings: self.scope.in_rings,
                ..EventScope::new(self.scope_monitor.cgroup())?
            }
        };
        Ok(())
    }

    pub(super) fn restart_sampling(&mut self) -> Result<()> {
        let rate = Rate { fixed_hz: self.run.frequency_hz, ..self.rate };
        let (mut sampler, _) = source::open(Some(self.run.source), &self.scope, rate)?;
        sampler.start(self.bpf.as_mut(), &self.sideband)?;
        self.sampler = Some(sampler);
        self.stack_timer = super::stack_timer(&self.run, &self.scope, self.bpf.as_mut())?;
        Ok(())
    }

    /// No record comes of a thread that ends while a ring is full, or after it has left the cgroup.
    pub(super) fn mark_exited(&mut self) {
        let is_gone = |&(pid, tid): &_| !Path::new(&format!("/proc/{pid}/task/{tid}")).exists();
        let missing: Vec<_> = self.tally.thread_table.living().filter(is_gone).collect();
        for (pid, tid) in missing {
            self.tally.apply(Change::Exit { pid, tid });
        }
    }
}
