//! Remembers who was sampled on a CPU. Finding out takes several reads of the kernel's memory.

use aya_ebpf::helpers::bpf_get_smp_processor_id;
use fsprof_common::settings::Settings;

use crate::control::SharedControl;
use crate::memory::member;
use crate::task::{self, Standing, Target};

const BITS: u32 = 6;

#[repr(C)]
pub struct RecentTasks([RecentTask; 1 << BITS]);

#[repr(C)]
struct RecentTask {
    /// A later task can have the address, but not with the same time.
    address: u64,
    started: u64,
    /// Not 0 if nothing can make it a target. Otherwise the rest holds until an `exec` or a drain.
    is_stranger: u64,
    execs: u32,
    epoch: u32,
    /// Its pid is 0 if it is none.
    target: Target,
}

impl RecentTasks {
    /// The running task, if it is a target.
    pub fn target(&mut self, settings: &Settings) -> Option<Target> {
        let address = task::current();
        let started: u64 = member(address, settings.offsets.task_start_time)?;
        let place = started.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (u64::BITS - BITS);
        let recent = self.0.get_mut(usize::try_from(place).ok()?)?;
        let is_same = (recent.address ^ address) | (recent.started ^ started) == 0;
        if is_same && recent.is_stranger != 0 {
            return None;
        }
        let execs = member(address, settings.offsets.task_exec_id)?;
        // SAFETY: the helper has no preconditions.
        let control = SharedControl::of(unsafe { bpf_get_smp_processor_id() })?;
        let [epoch, _]: [u32; 2] = bytemuck::cast(control.epoch().get());
        if !is_same || recent.execs != execs || recent.epoch != epoch {
            (recent.address, recent.started) = (address, started);
            (recent.execs, recent.epoch) = (execs, epoch);
            recent.look_up(settings);
        }
        (recent.target.task.pid != 0).then_some(recent.target)
    }
}

impl RecentTask {
    #[inline(never)]
    fn look_up(&mut self, settings: &Settings) {
        (self.is_stranger, self.target.task.pid) = (0, 0);
        match task::standing(settings) {
            Some(Standing::Target(task)) => {
                self.target = Target { task, family: task::family(settings, task) };
            }
            Some(Standing::Stranger) => self.is_stranger = 1,
            None => {}
        }
    }
}
