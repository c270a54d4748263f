//! One arming of the watchpoints: a few words of one line, on a few CPUs, for a few traps each.

use std::io;
use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use fsprof_analysis::planner::Plan;
use fsprof_analysis::tally::{WORD_BYTES, Words};
use fsprof_capture::live::scope::EventScope;
use fsprof_capture::perf;
use fsprof_capture::perf::Event;
use fsprof_common::snapshot::Snapshot;
use perf_event_open_sys::bindings as abi;

/// Long enough to see a line change hands that is one of a whole cache full. A busier line spends
/// its traps sooner, and the rest of the time costs nothing.
const LENGTH: Duration = Duration::from_millis(20);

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
    events: Vec<Event>,
}

impl ArmedRound {
    /// Arms as many of the first words as there are free slots, and fails if there is none.
    pub(crate) fn new(plan: Plan, scope: &EventScope, program: BorrowedFd<'_>) -> io::Result<Self> {
        let (mut events, mut words) = (Vec::new(), 0);
        for &word in &plan.words {
            let open = |&(cpu, start): &(u32, u64)| {
                let address = start + u64::from(word * WORD_BYTES);
                let event = Event::open(&watchpoint(address), scope.on(cpu), None)?;
                event.attach(program)?;
                Ok((cpu, event))
            };
            match plan.cpus.iter().map(open).collect::<io::Result<Vec<_>>>() {
                Ok(opened) => events.extend(opened),
                Err(error) if words == 0 => return Err(error),
                Err(_) => break,
            }
            words |= 1 << word;
        }
        // Nothing traps on this CPU while fsprof holds it, so the others start as late as they can.
        let own_cpu = u32::try_from(rustix::thread::sched_getcpu()).unwrap_or(0);
        events.sort_by_key(|&(cpu, _)| cpu != own_cpu);
        // The kernel never throttles traps, but disarms a watchpoint once its budget is spent.
        events.iter().try_for_each(|(_, event)| event.enable_for(plan.traps))?;
        Ok(Self {
            plan,
            words,
            own_cpu,
            since_ns: perf::now_ns(),
            until_ns: None,
            is_void: false,
            ends: Instant::now() + LENGTH,
            traps: Vec::new(),
            events: events.into_iter().map(|(_, event)| event).collect(),
        })
    }

    pub(crate) fn disarm(&mut self) {
        self.until_ns.get_or_insert_with(perf::now_ns);
        self.events.clear();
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
