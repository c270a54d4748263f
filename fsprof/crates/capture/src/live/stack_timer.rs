//! A slow timer beside a hardware source, which takes nothing but copies of stacks.
//!
//! A hardware sample is handled some instructions after its access, or much later with SPE. The
//! stack of that moment need not be the access's.

use std::os::fd::AsFd;

use anyhow::{Context, Result};

use super::bpf::Bpf;
use super::scope::{self, EventScope};
use crate::perf::{self, Event};

/// About 100 Hz, and in step with no tick.
const PERIOD_NS: u64 = 10_309_000;

pub struct StackTimer {
    _clocks: Vec<(u32, Event)>,
}

impl StackTimer {
    pub fn start(scope: &EventScope, bpf: &mut Bpf) -> Result<Self> {
        let mut attributes = perf::cpu_clock(PERIOD_NS);
        attributes.set_exclude_idle(1);
        let clocks = scope.open(&attributes).map_err(scope::explain)?;
        let program = bpf.program("on_stack_timer")?;
        for (_, clock) in &clocks {
            let started = clock.attach(program.as_fd()).and_then(|()| clock.enable());
            started.context("cannot start the timer for stacks")?;
        }
        Ok(Self { _clocks: clocks })
    }
}
