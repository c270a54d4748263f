//! Moves what the kernel has gathered into the tally, in order of time.

use std::time::{Duration, Instant};

use fsprof_capture::event::Change;
use fsprof_capture::live::bpf::Counted;
use fsprof_capture::live::kernel_modules::kernel_mapping;
use fsprof_capture::live::sideband::SidebandEvent;
use fsprof_capture::live::source::TraceEvent;
use fsprof_capture::perf;
use fsprof_profile::DropReason;
use fsprof_runtimes::is_runtime;

use super::pending::PendingEvent;
use super::{Session, allocations};
use crate::pipeline::watch::Watcher;

/// Drains come quickly at first, while every sample still lacks its recipe.
pub(crate) const FIRST_INTERVAL: Duration = Duration::from_millis(1);
const LONGEST_INTERVAL: Duration = Duration::from_millis(250);
/// A record of a new process brings a drain forward, but no further than this.
const SHORTEST_SIDEBAND_INTERVAL: Duration = Duration::from_millis(20);

pub(crate) const LOOK_PAUSES: [Duration; 2] = [Duration::from_millis(50), Duration::from_secs(1)];

impl Session {
    /// Waits until a drain is due. It can be cancelled and called again.
    pub(crate) async fn due(&mut self) {
        if let Some(round_ends) = self.watcher.as_ref().and_then(Watcher::round_ends) {
            return tokio::time::sleep_until(round_ends.into()).await;
        }
        let after = |interval| tokio::time::Instant::from_std(self.last_drain + interval);
        let (latest, earliest) =
            (after(self.interval), after(self.interval.min(SHORTEST_SIDEBAND_INTERVAL)));
        if tokio::time::timeout_at(latest, self.wakeup.wait(&self.sideband)).await.is_ok() {
            tokio::time::sleep_until(earliest).await;
        }
    }

    /// Moves all that the kernel has gathered into the tally.
    pub(crate) fn drain(&mut self) {
        self.merge_events();
        self.reopen_if_stale();
        self.measure_waits_and_caches();
        self.stack_sampler.request(self.bpf.as_mut().map(|bpf| &mut bpf.stacks));
        if let Some((allocations, bpf)) = self.allocations.as_mut().zip(self.bpf.as_mut()) {
            allocations.cover(self.members.running(), bpf);
            self.interval = self.interval.min(allocations::LONGEST_INTERVAL);
        }
        if let Some(watcher) = self.watcher.as_mut().filter(|_| self.sampler.is_some()) {
            watcher.proceed(&self.scope, self.bpf.as_mut(), &self.tally);
        }
    }

    /// Whether the target was given by pids, and those processes and all below them have ended.
    pub(crate) fn has_ended(&mut self) -> bool {
        while self.ends_with_members && !self.members.any_runs() {
            // The last may have forked since the last drain.
            self.merge_events();
            if self.members.running().is_empty() {
                return true;
            }
        }
        false
    }

    /// Measures what no sample shows, less and less often.
    fn measure_waits_and_caches(&mut self) {
        let (now, (due, pause)) = (Instant::now(), self.next_look);
        let threads = self.tally.thread_table.all_sampled();
        let is_starting = self.wait_sampler.is_starting();
        if threads.len() < 2 || now < due && !is_starting {
            return;
        }
        // The newest are the likeliest to be alive.
        let living = threads.iter().rev().take(1024).filter(|it| it.life.end == u64::MAX);
        self.wait_sampler.sample(living.map(|thread| (thread.pid, thread.tid)));
        if is_starting {
            self.interval = self.interval.min(LOOK_PAUSES[0] / 2);
        }
        if now < due {
            return;
        }
        if let Some(cache_timer) = &mut self.cache_timer {
            cache_timer
                .time_transfer(self.samples_by_cpu.iter().map(|(&cpu, &count)| (cpu, count)));
        }
        self.next_look = (now + pause, pause.mul_f64(1.25).min(LOOK_PAUSES[1]));
    }

    pub(super) fn merge_events(&mut self) {
        self.bytes_drained += self.watcher.as_mut().map_or(0, Watcher::disarm_if_due) as u64;
        self.just_loaded = self.kernel_modules.newly_loaded().unwrap_or_default();
        if !self.just_loaded.is_empty() {
            self.tally.apply(kernel_mapping(self.just_loaded.clone()));
        }
        let now = perf::now_ns();
        self.runtimes.advance(now);
        self.late_memory.advance(now);
        self.collect();
        self.remaps.cut(&mut self.waiting);
        self.waiting.sort_by_key(|&(time, _)| time);
        let later = self.waiting.split_off(self.waiting.partition_point(|&(time, _)| time <= now));
        for (time_ns, event) in std::mem::replace(&mut self.waiting, later) {
            match event {
                PendingEvent::Change(change) => self.apply(change, time_ns),
                PendingEvent::Gap => self.members.doubt_all(),
                PendingEvent::Entry(entry, origin) => {
                    self.add_counted(entry.sighting.task, [entry], origin);
                }
                PendingEvent::Single(record) => {
                    let task = record.counts.sighting.task;
                    self.add_counted(task, record.entries(), Some(record.origin()));
                }
                PendingEvent::Straddling(entry, origin) => {
                    if let Some(entry) = self.remaps.resolve(entry) {
                        self.add_counted(entry.sighting.task, [entry], origin);
                    }
                }
                PendingEvent::Snapshot(snapshot) if self.is_target(snapshot.task) => {
                    self.count(&snapshot);
                }
                PendingEvent::Whole(sample, weight) if self.is_target(sample.header.task) => {
                    self.count_late(&sample, weight);
                }
                PendingEvent::Traced(entry) => {
                    if self.members.meet(entry.sighting.task.pid, &mut self.tally) {
                        self.add(&entry);
                    }
                }
                PendingEvent::Stack(copy) if self.is_target(copy.header.task) => {
                    self.add_stack(&copy);
                }
                PendingEvent::LostAllocations(count) => {
                    self.tally.forget_blocks();
                    self.allocations.iter_mut().for_each(|it| it.missed += count);
                }
                PendingEvent::Snapshot(_) | PendingEvent::Whole(..) | PendingEvent::Stack(_) => {}
            }
        }
        self.remaps.forget_before(now);
        self.members.prune(&self.tally.spaces);
        if let Some(watcher) = &mut self.watcher {
            watcher.conclude(&mut self.recipes, &mut self.runtimes, &mut self.tally);
        }
        self.container_tasks
            .keep_only(self.tally.thread_table.all_sampled().iter().map(|it| (it.pid, it.tid)));
        let newly_sampled =
            self.tally.thread_table.sampled_after(self.container_tasks.noticed()).iter();
        self.container_tasks.notice(newly_sampled.map(|thread| (thread.pid, thread.tid)));
        self.interval = (self.interval * 2).min(LONGEST_INTERVAL);
        if let Some(sampler) = &mut self.sampler {
            self.interval = self.interval.min(sampler.max_read_interval());
            if let Some(bpf) = &self.bpf {
                sampler.adjust(bpf);
                // Even the largest records, of 40 words, must not fill a ledger.
                let ledger_lasts = Duration::from_secs(1) * bpf.ledgers.capacity()
                    / (sampler.bpf_rate_hz().max(1) * 48);
                self.interval = self.interval.min(ledger_lasts);
            }
        }
        self.last_drain = Instant::now();
    }

    pub(super) fn collect_trace(&mut self) {
        let Some(sampler) = &mut self.sampler else { return };
        self.bytes_drained += sampler.read(&mut |traced| match traced {
            _ if self.is_paused => {}
            TraceEvent::Entry(entry) => {
                self.waiting.push((entry.first_ns, PendingEvent::Traced(entry)));
            }
            TraceEvent::Whole(sample, weight) => {
                self.waiting.push((sample.header.time_ns, PendingEvent::Whole(sample, weight)));
            }
            TraceEvent::Lost(loss, count) => self.tally.lose(loss, count),
        }) as u64;
    }

    fn collect_from_bpf(&mut self) {
        let Self { bpf: Some(bpf), waiting, tally, .. } = self else { return };
        let mut push = |time_ns, event| waiting.push((time_ns, event));
        let mut bytes = bpf.drain(|counted| match counted {
            Counted::Hardware(entry) => push(entry.first_ns, PendingEvent::Entry(entry, None)),
            Counted::Timer(it) if it.counts.count == 1 => {
                push(it.counts.first_ns, PendingEvent::Single(it));
            }
            Counted::Timer(series) => series.entries().for_each(|entry| {
                push(entry.first_ns, PendingEvent::Entry(entry, Some(series.origin())));
            }),
        });
        bytes += bpf
            .read_snapshots(|it| waiting.push((it.time_ns, PendingEvent::Snapshot(Box::new(*it)))));
        bytes += bpf.stacks.read(|copy| {
            waiting.push((copy.header.time_ns, PendingEvent::Stack(Box::new(copy))));
        });
        if let lost @ 1.. = bpf.stacks.new_lost_allocations() {
            waiting.push((perf::now_ns(), PendingEvent::LostAllocations(lost)));
        }
        for (loss, count) in bpf.ledgers.new_losses() {
            tally.lose(loss, count);
        }
        self.bytes_drained += bytes as u64;
    }

    /// The sideband is read last, so that it covers every sample that was read.
    pub(super) fn collect(&mut self) {
        self.collect_trace();
        self.collect_from_bpf();
        let Self { waiting, tally, members, .. } = self;
        let mut lost_records = false;
        let bytes = self.sideband.read(|event| match event {
            SidebandEvent::Change { time_ns, change } => {
                waiting.push((time_ns, PendingEvent::Change(change)));
            }
            SidebandEvent::Lost(loss, count) => {
                tally.lose(loss, count);
                lost_records |= loss == DropReason::Sideband;
            }
        });
        if lost_records {
            members.doubt_all();
            members.recount();
            waiting.push((perf::now_ns(), PendingEvent::Gap));
        }
        self.bytes_drained += bytes as u64;
    }

    fn apply(&mut self, change: Change, time_ns: u64) {
        match change {
            Change::Map { pid, ref mapping } => {
                let addresses = mapping.start..mapping.end;
                if mapping.executable && is_runtime(&mapping.path) {
                    self.runtimes.reconsider(pid);
                }
                if self.tally.spaces.would_replace(pid, mapping) {
                    self.watcher.iter_mut().for_each(|watcher| watcher.replaced(&addresses));
                    self.remaps.note(time_ns, pid, addresses);
                }
            }
            // The timer of a thread ends with it, half a period after its last sample on average.
            Change::Exit { .. } if self.run.per_task => {
                let rate_hz = self.run.frequency_hz.unwrap_or(1).max(1);
                self.tally.counts.unsampled_own_ns += 500_000_000 / u64::from(rate_hz);
            }
            _ => {}
        }
        self.allocations.iter_mut().for_each(|it| it.notice(&change));
        self.members.apply(change, &mut self.tally);
    }
}
