//! The threads that were sampled: their names, and whose lives overlapped.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use fsprof_capture::event::Change;
use fsprof_common::sighting::Task;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::address_space::REMEMBERED_EXITS;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ThreadId(pub u32);

#[derive(Clone, Debug)]
pub struct ThreadRecord {
    /// Given when it is first sampled, counting from 0.
    id: Option<ThreadId>,
    pub pid: u32,
    pub tid: u32,
    pub name: Option<Arc<str>>,
    pub program: Option<Arc<str>>,
    /// On a clock that ticks at every change.
    pub life: Range<u64>,
    pub samples: u64,
}

#[derive(Default)]
pub struct ThreadTable {
    known: FxHashMap<u32, ThreadRecord>,
    ended: VecDeque<u32>,
    /// In the order of their ids.
    sampled: Vec<ThreadRecord>,
    next_id: u32,
    /// What that was when room was last made.
    next_id_when_roomy: u32,
    clock: u64,
}

impl ThreadTable {
    pub(crate) fn apply(&mut self, change: &Change) {
        self.clock += 1;
        match *change {
            Change::Fork { pid, tid, parent_tid, .. } => {
                let parent = self.known.get(&parent_tid);
                let (name, program) =
                    parent.map(|it| (it.name.clone(), it.program.clone())).unzip();
                self.start(pid, tid, name.flatten(), program.flatten());
            }
            Change::Exec { pid, ref name } => {
                let name = Some(Arc::from(&**name));
                self.start(pid, pid, name.clone(), name);
            }
            Change::Name { pid, tid, ref name } => self.update(pid, tid, |record| {
                record.name = Some(Arc::from(&**name));
                if pid == tid && record.program.is_none() {
                    record.program = record.name.clone();
                }
            }),
            Change::Exit { pid, tid } if self.known.contains_key(&tid) => self.end(pid, tid),
            Change::Exit { .. } | Change::Map { .. } => {}
        }
    }

    /// Notes that the task gave so many samples.
    pub(crate) fn sampled(&mut self, task: Task, samples: u64) -> ThreadId {
        let known = self.known.get(&task.tid).filter(|known| known.pid == task.pid);
        let id = known.and_then(|known| known.id).unwrap_or_else(|| {
            let id = ThreadId(self.next_id);
            self.next_id = self.next_id.saturating_add(1);
            let known = self.entry(task.pid, task.tid);
            known.id = Some(id);
            let record = known.clone();
            self.sampled.push(record);
            id
        });
        let position = self.position(id);
        self.sampled[position].samples += samples;
        id
    }

    /// Keeps the threads that have ended to about `most`, by dropping the least sampled, the oldest
    /// first. Gives those that it dropped, of which nothing can be asked any more.
    pub(crate) fn make_room(&mut self, most: usize) -> Option<FxHashSet<ThreadId>> {
        if ((self.next_id - self.next_id_when_roomy) as usize) < most / 2 {
            return None;
        }
        self.next_id_when_roomy = self.next_id;
        let has_gone =
            |it: &&ThreadRecord| self.known.get(&it.tid).is_none_or(|now| now.id != it.id);
        let gone = self.sampled.iter().filter(has_gone);
        let mut gone: Vec<_> = gone.filter_map(|it| Some((it.samples, it.id?))).collect();
        gone.sort_unstable_by_key(|&it| Reverse(it));
        let dropped: FxHashSet<_> = gone.get(most / 2..)?.iter().map(|&(_, id)| id).collect();
        self.sampled.retain(|it| it.id.is_none_or(|id| !dropped.contains(&id)));
        Some(dropped)
    }

    pub(crate) fn get(&self, id: ThreadId) -> &ThreadRecord {
        &self.sampled[self.position(id)]
    }

    pub fn all_sampled(&self) -> &[ThreadRecord] {
        &self.sampled
    }

    /// Those that were first sampled after so many others.
    pub fn sampled_after(&self, others: usize) -> &[ThreadRecord] {
        &self.sampled[self.position(ThreadId(others.try_into().unwrap_or(u32::MAX)))..]
    }

    /// The pid and tid of each thread that is not known to have ended.
    pub fn living(&self) -> impl Iterator<Item = (u32, u32)> {
        self.known.values().filter(|it| it.life.end == u64::MAX).map(|it| (it.pid, it.tid))
    }

    pub(crate) fn forget_samples(&mut self) {
        self.sampled.clear();
        (self.next_id, self.next_id_when_roomy) = (0, 0);
        self.known.values_mut().for_each(|known| known.id = None);
    }

    fn position(&self, id: ThreadId) -> usize {
        // Until some are dropped, it is the id itself.
        match self.sampled.get(id.0 as usize) {
            Some(record) if record.id == Some(id) => id.0 as usize,
            _ => self.sampled.partition_point(|it| it.id < Some(id)),
        }
    }

    fn start(&mut self, pid: u32, tid: u32, name: Option<Arc<str>>, program: Option<Arc<str>>) {
        let life = self.clock..u64::MAX;
        self.known
            .insert(tid, ThreadRecord { id: None, pid, tid, name, program, life, samples: 0 });
    }

    fn end(&mut self, pid: u32, tid: u32) {
        let now = self.clock;
        self.update(pid, tid, |record| record.life.end = now);
        self.ended.push_back(tid);
        if self.ended.len() > REMEMBERED_EXITS
            && let Some(tid) = self.ended.pop_front()
            && self.known.get(&tid).is_some_and(|known| known.life.end != u64::MAX)
        {
            self.known.remove(&tid);
        }
    }

    fn update(&mut self, pid: u32, tid: u32, change: impl Fn(&mut ThreadRecord)) {
        let known = self.entry(pid, tid);
        change(known);
        if let Some(id) = known.id {
            let position = self.position(id);
            change(&mut self.sampled[position]);
        }
    }

    fn entry(&mut self, pid: u32, tid: u32) -> &mut ThreadRecord {
        if self.known.get(&tid).is_none_or(|known| known.pid != pid) {
            let leader = self.known.get(&pid).filter(|leader| leader.pid == pid);
            let (program, life) = (leader.and_then(|leader| leader.program.clone()), 0..u64::MAX);
            self.known.insert(
                tid,
                ThreadRecord { id: None, pid, tid, name: None, program, life, samples: 0 },
            );
        }
        self.known.get_mut(&tid).expect("it is there by now")
    }
}

#[cfg(test)]
mod tests {
    use fsprof_capture::event::NoBinaries;
    use fsprof_common::sighting::{Entry, Sighting};

    use super::*;
    use crate::tally::{Limits, Tally};

    #[test]
    fn endless_short_threads_leave_the_busy_ones_and_the_totals() {
        const MOST: usize = 100;
        let limits = Limits { threads: MOST, ..Limits::live(1) };
        let mut tally = Tally::new(64, 1, limits, Box::new(NoBinaries));
        for tid in 2..3002 {
            tally.apply(Change::Fork { pid: 1, tid, parent_pid: 1, parent_tid: 1 });
            let task = Task { pid: 1, tid, generation: 0 };
            let entry = Entry::single(Sighting { task, size: 8, ..Sighting::default() }, 0, 0, 1);
            let (id, _) = tally.add(&Entry { count: if tid == 7 { 1001 } else { 1 }, ..entry });
            assert_eq!(tally.thread_table.sampled_after(id.0 as usize)[0].tid, tid);
            tally.apply(Change::Exit { pid: 1, tid });
        }
        let Tally { thread_table, counts, .. } = &tally;
        assert!(thread_table.all_sampled().len() <= MOST + REMEMBERED_EXITS);
        let kept: Vec<_> =
            counts.lines.accesses.keys().map(|it| thread_table.get(it.thread)).collect();
        assert!(
            kept.len() == thread_table.all_sampled().len() && kept.iter().any(|it| it.tid == 7)
        );
        assert_eq!(kept.iter().map(|it| it.samples).sum::<u64>() + counts.lines.forgotten, 4000);
        assert_eq!(counts.classes.samples(), 4000);
    }
}
