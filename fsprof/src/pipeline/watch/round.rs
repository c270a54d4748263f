//! One arming of the watchpoints: a few words of one line, at a few posts, for a few traps each.

use std::io;
use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use fsprof_analysis::planner::Plan;
use fsprof_analysis::tally::{WORD_BYTES, Words};
use fsprof_capture::live::scope::{self, EventScope};
use fsprof_capture::perf;
use fsprof_capture::perf::{Event, EventTarget};
use fsprof_common::sighting::Entry;
use fsprof_common::snapshot::Snapshot;
use perf_event_open_sys::bindings as abi;

use super::posts::Post;
use super::trap_rings::TrapRings;

/// Long enough to see a line change hands that is one of a whole cache full. A busier line spends
/// its traps sooner, and the rest of the time costs nothing.
const LENGTH: Duration = Duration::from_millis(20);

/// A drain holds one thread up, and others may be waiting for it by now. Watched at once, it would
/// seem to work alone.
const RECOVERY: Duration = Duration::from_millis(2);

pub(crate) struct ArmedRound {
    pub(crate) plan: Plan,
    /// Those of the plan for which there were slots.
    pub(crate) words: Words,
    pub(crate) own_cpu: u32,
    pub(crate) since_ns: u64,
    /// `None` while it is armed.
    pub(crate) until_ns: Option<u64>,
    pub(crate) ends: Instant,
    pub(crate) traps: Vec<Snapshot>,
    /// Whether something else was mapped in the place of the line meanwhile.
    pub(crate) is_void: bool,
    /// The threads that are watched. Empty if CPUs are.
    pub(crate) threads: Vec<u32>,
    /// By how many the samples of other threads on the plan's CPUs outnumber theirs.
    unwatched_lead: i64,
    events: Vec<Event>,
    rings: Option<TrapRings>,
}

impl ArmedRound {
    /// Arms as many of the first words as there are free slots, and fails if there is none.
    /// Without a `program`, the traps go to rings.
    pub(crate) fn new(
        mut plan: Plan,
        mut posts: Vec<Post>,
        scope: &EventScope,
        program: Option<BorrowedFd<'_>>,
    ) -> io::Result<Self> {
        let mut rings = program
            .is_none()
            .then(|| TrapRings::for_round(&mut plan, &mut posts, scope.cpus.len()));
        let mut posts: Vec<_> = posts.into_iter().map(|post| (post, Vec::new())).collect();
        let mut words: Words = 0;
        for &word in &plan.words {
            let mut arm = |(post, events): &mut (Post, Vec<Event>)| {
                let attributes = watchpoint(post.start + u64::from(word * WORD_BYTES));
                let attributes =
                    if rings.is_some() { TrapRings::adapted(attributes) } else { attributes };
                let on_cpu = || scope.on(post.cpu.unwrap_or(0));
                let subject =
                    post.tid.map_or_else(on_cpu, |tid| EventTarget::Thread { tid, cpu: None });
                let event = match Event::open(&attributes, subject, None) {
                    Err(error) if post.tid.is_some() && scope::is_out_of_reach(&error) => {
                        return Ok(());
                    }
                    opened => opened?,
                };
                program.iter().try_for_each(|&program| event.attach(program))?;
                rings.iter_mut().try_for_each(|rings| rings.connect(&event, events.first()))?;
                events.push(event);
                io::Result::Ok(())
            };
            match posts.iter_mut().try_for_each(&mut arm) {
                Ok(()) => words |= 1 << word,
                Err(error) if words == 0 => return Err(error),
                Err(_) => break,
            }
        }
        posts.retain_mut(|(_, events)| {
            events.truncate(words.count_ones() as usize);
            !events.is_empty()
        });
        std::thread::sleep(RECOVERY);
        // Nothing traps on this CPU while fsprof holds it, so the others start as late as they can.
        let own_cpu = u32::try_from(rustix::thread::sched_getcpu()).unwrap_or(0);
        posts.sort_by_key(|(post, _)| post.cpu.is_some_and(|cpu| cpu != own_cpu));
        let threads = posts.iter().filter_map(|(post, _)| post.tid).collect();
        let events: Vec<_> = posts.into_iter().flat_map(|(_, events)| events).collect();
        // The kernel never throttles traps, but disarms a watchpoint once its budget is spent.
        events.iter().try_for_each(|event| event.enable_for(plan.traps))?;
        Ok(Self {
            plan,
            words,
            own_cpu,
            since_ns: perf::now_ns(),
            until_ns: None,
            is_void: events.is_empty(),
            ends: Instant::now() + LENGTH,
            traps: Vec::new(),
            threads,
            unwatched_lead: 0,
            events,
            rings,
        })
    }

    /// Gives the bytes that it has read from its rings.
    pub(crate) fn disarm(&mut self) -> usize {
        self.until_ns.get_or_insert_with(perf::now_ns);
        self.events.clear();
        self.rings.take().map_or(0, |rings| rings.read(&mut self.traps))
    }

    /// Takes a timer sample.
    pub(crate) fn observe(&mut self, entry: &Entry) {
        if entry.first_ns >= self.since_ns && self.plan.cpus.iter().any(|it| it.0 == entry.cpu) {
            let is_watched = self.threads.contains(&entry.sighting.task.tid);
            self.unwatched_lead += if is_watched { -1 } else { 1 };
        }
    }

    /// Threads that had no watchpoint may have used the line unseen.
    pub(crate) fn counts(&self) -> bool {
        !self.is_void && self.unwatched_lead <= 0
    }
}

pub(crate) fn watchpoint(address: u64) -> perf::Attributes {
    let mut attributes = perf::attributes(abi::PERF_TYPE_BREAKPOINT, 0);
    attributes.bp_type = abi::HW_BREAKPOINT_RW;
    attributes.__bindgen_anon_1.sample_period = 1;
    attributes.__bindgen_anon_3.bp_addr = address;
    attributes.__bindgen_anon_4.bp_len = WORD_BYTES.into();
    attributes.sample_type = abi::PERF_SAMPLE_ADDR.into();
    attributes
}
