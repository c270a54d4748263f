//! What to call the threads of a finding, one at a time or in crowds.

use std::collections::{BTreeMap, BTreeSet};

use fsprof_profile::{Access, Profile};

/// Indexes into [`Profile::threads`].
pub(crate) type ThreadGroup = BTreeSet<usize>;

pub(crate) struct ThreadLabels<'a> {
    profile: &'a Profile,
    /// The threads that go by each name.
    namesakes: BTreeMap<&'a str, ThreadGroup>,
}

impl<'a> ThreadLabels<'a> {
    pub(crate) fn new<'b>(
        profile: &'a Profile,
        accesses: impl IntoIterator<Item = &'b Access>,
    ) -> Self {
        let mut thread_labels = Self { profile, namesakes: BTreeMap::new() };
        for access in accesses {
            thread_labels
                .namesakes
                .entry(thread_labels.name(access.thread))
                .or_default()
                .insert(access.thread);
        }
        thread_labels
    }

    pub(crate) fn size(&self) -> usize {
        self.namesakes.values().map(ThreadGroup::len).sum()
    }

    /// A thread's name without the number that tells it from the rest of its pool.
    pub(crate) fn family(&self, thread: usize) -> &'a str {
        self.name(thread).trim_end_matches(|character: char| character.is_ascii_digit())
    }

    /// `lookup`; `server[4113]` if another has that name; `worker-* ×12`; `7 threads`.
    pub(crate) fn label(&self, threads: &ThreadGroup) -> String {
        let Some(&first) = threads.first() else { return "no thread".into() };
        let (name, family, count) = (self.name(first), self.family(first), threads.len());
        if count == 1 {
            self.single(first)
        } else if threads.iter().all(|&thread| self.name(thread) == name) {
            format!("{name} ×{count}")
        } else if threads.iter().all(|&thread| self.family(thread) == family) {
            format!("{family}* ×{count}")
        } else if count == 2 {
            threads.iter().map(|&thread| self.single(thread)).collect::<Vec<_>>().join(", ")
        } else {
            format!("{count} {}", self.plural(threads))
        }
    }

    /// `process` if no two of its threads are in one process. Otherwise `thread`.
    pub(crate) fn noun(&self) -> &'static str {
        let all = self.namesakes.values().flatten().copied().collect();
        if self.are_processes(&all) { "process" } else { "thread" }
    }

    /// Has fixed sentences speak of processes, if that is what they are about.
    pub(crate) fn reword(&self, text: &str) -> String {
        const PHRASES: [(&str, &str); 6] = [
            ("he threads", "he processes"),
            ("hese threads", "hese processes"),
            ("different threads", "different processes"),
            ("each thread", "each process"),
            ("Each thread", "Each process"),
            ("one thread", "one process"),
        ];
        let phrases = PHRASES.iter().filter(|_| self.noun() == "process");
        phrases.fold(text.into(), |text, (thread, process)| text.replace(thread, process))
    }

    fn plural(&self, threads: &ThreadGroup) -> &'static str {
        if self.are_processes(threads) { "processes" } else { "threads" }
    }

    fn are_processes(&self, threads: &ThreadGroup) -> bool {
        let pids: BTreeSet<_> = threads.iter().map(|&it| self.profile.threads[it].pid).collect();
        threads.len() > 1 && pids.len() == threads.len()
    }

    /// As the subject of a sentence: `"lookup"`, `"a" and "b"`, `12 "worker-*" threads`.
    pub(crate) fn phrase(&self, threads: &ThreadGroup) -> String {
        let families: BTreeSet<_> = threads.iter().map(|&thread| self.family(thread)).collect();
        match (threads.len(), families.first()) {
            (..=2, _) => {
                let quoted = threads.iter().map(|&thread| format!("\"{}\"", self.single(thread)));
                quoted.collect::<Vec<_>>().join(" and ")
            }
            (count, Some(family)) if families.len() == 1 => {
                let numbered = threads.iter().any(|&thread| self.name(thread) != *family);
                let star = if numbered { "*" } else { "" };
                format!("{count} \"{family}{star}\" {}", self.plural(threads))
            }
            (count, _) => format!("{count} {}", self.plural(threads)),
        }
    }

    fn single(&self, thread: usize) -> String {
        let (name, known) = (self.name(thread), &self.profile.threads[thread]);
        let alone = self.namesakes.get(name).is_none_or(|threads| threads.len() == 1);
        if alone && known.name.is_some() { name.into() } else { format!("{name}[{}]", known.tid) }
    }

    fn name(&self, thread: usize) -> &'a str {
        self.profile.threads[thread].name.as_deref().unwrap_or("thread")
    }
}
