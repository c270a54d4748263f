//! Where a round sets its watchpoints: on CPUs if it may, and else on threads.

use std::cmp::Reverse;

use fsprof_analysis::planner::Plan;
use fsprof_analysis::tally::Tally;
use fsprof_common::sighting::Entry;
use rustc_hash::FxHashMap;

const MOST_WATCHED: usize = 16;
const MOST_REMEMBERED: usize = 4096;

#[derive(Clone, Copy)]
pub(crate) struct Post {
    /// For a thread, where it was last sampled.
    pub(crate) cpu: Option<u32>,
    pub(crate) tid: Option<u32>,
    /// The address of the line in the process that runs there.
    pub(crate) start: u64,
}

pub(crate) fn on_cpus(plan: &Plan) -> Vec<Post> {
    plan.cpus.iter().map(|&(cpu, start)| Post { cpu: Some(cpu), tid: None, start }).collect()
}

/// The CPU and the time of each thread's last sample.
#[derive(Default)]
pub(crate) struct LastSamples(FxHashMap<u32, (u32, u64)>);

impl LastSamples {
    pub(crate) fn observe(&mut self, entry: &Entry) {
        if self.0.len() >= MOST_REMEMBERED {
            self.0.clear();
        }
        self.0.insert(entry.sighting.task.tid, (entry.cpu, entry.first_ns));
    }

    /// The threads that can reach the line, those first that have just run on the plan's CPUs.
    pub(crate) fn on_threads(&self, plan: &Plan, tally: &Tally) -> Vec<Post> {
        let mut threads: Vec<_> = tally.thread_table.living().collect();
        threads.sort_by_cached_key(|(_, tid)| {
            let is_planned = |cpu| plan.cpus.iter().any(|it| it.0 == cpu);
            Reverse(self.0.get(tid).map(|&(cpu, time_ns)| (is_planned(cpu), time_ns)))
        });
        let post = |(pid, tid)| {
            let mut starts = plan.cpus.iter().map(|it| it.1);
            let start = starts.find(|&start| tally.line_of(pid, start) == plan.line)?;
            Some(Post { cpu: self.0.get(&tid).map(|it| it.0), tid: Some(tid), start })
        };
        threads.into_iter().filter_map(post).take(MOST_WATCHED).collect()
    }
}
