//! Who ran on a CPU from when on, for the samples that do not name their thread.

use std::collections::VecDeque;

use fsprof_common::sighting::Task;

/// What the kernel and perf write for a thread or process that they do not know.
pub(crate) const UNKNOWN: u32 = u32::MAX;

#[derive(Debug, Default)]
pub(crate) struct ContextSwitches(VecDeque<(u64, Task)>);

impl ContextSwitches {
    pub(crate) const NOBODY: Task = Task { pid: UNKNOWN, tid: UNKNOWN, generation: 0 };

    /// Switches must come in order of time.
    pub(crate) fn switch(&mut self, time_ns: u64, next: Task) {
        self.0.push_back((time_ns, next));
    }

    pub(crate) fn running(&self, time_ns: u64) -> Option<Task> {
        let &(_, task) = self.0.get(self.last_switch_by(time_ns)?)?;
        (task.tid != UNKNOWN).then_some(task)
    }

    /// Lets go of the turns that had ended by then.
    pub(crate) fn forget_before(&mut self, time_ns: u64) {
        self.0.drain(..self.last_switch_by(time_ns).unwrap_or(0));
    }

    pub(crate) fn tasks(&self) -> impl Iterator<Item = Task> {
        self.0.iter().map(|&(_, task)| task)
    }

    fn last_switch_by(&self, time_ns: u64) -> Option<usize> {
        self.0.partition_point(|&(since_ns, _)| since_ns <= time_ns).checked_sub(1)
    }
}
