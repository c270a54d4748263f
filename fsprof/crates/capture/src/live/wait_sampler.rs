//! Measures how the sampled threads wait, which no sample sees: asleep on a lock, or for a CPU.

use std::fs;

use fsprof_profile::number::ratio;
use rustc_hash::FxHashMap;

/// Threads to look at in each drain.
const LOOKS: usize = 4;
const ENOUGH_LOOKS: u64 = 20;
/// With two threads, these give a share to within 15 points, 19 times in 20.
const FIRST_ROUNDS: u32 = 24;
/// What the mutexes of glibc and Rust hold while someone waits. A condition variable, a barrier
/// or an idle pool waits on other values.
const CONTENDED: u64 = 2;

#[derive(Default)]
pub struct WaitSampler {
    rounds: u32,
    looks: u64,
    asleep: u64,
    /// The nanoseconds that threads have run and have waited for a CPU: at the last look at each,
    /// and in all between looks.
    last_times: FxHashMap<u32, [u64; 2]>,
    times: [u64; 2],
}

impl WaitSampler {
    /// Takes the pids and tids of living threads.
    pub fn sample(&mut self, threads: impl Iterator<Item = (u32, u32)>) {
        self.rounds += 1;
        for (pid, tid) in fastrand::choose_multiple(threads, LOOKS) {
            if let Ok(call) = fs::read_to_string(format!("/proc/{pid}/task/{tid}/syscall")) {
                self.looks += 1;
                self.asleep += u64::from(waits_for_a_lock(&call) == Some(true));
            }
            self.add_times(pid, tid);
        }
    }

    /// Whether it should be called at short intervals, so that a short run has a share too.
    pub fn is_starting(&self) -> bool {
        self.rounds < FIRST_ROUNDS
    }

    fn add_times(&mut self, pid: u32, tid: u32) -> Option<()> {
        let text = fs::read_to_string(format!("/proc/{pid}/task/{tid}/schedstat")).ok()?;
        let mut numbers = text.split(' ').map(|number| number.parse::<u64>().ok());
        let now = [numbers.next()??, numbers.next()??];
        let last = self.last_times.insert(tid, now)?;
        self.times = [0, 1].map(|it| self.times[it] + now[it].saturating_sub(last[it]));
        Some(())
    }

    /// Whether the threads were so often kept from a CPU that a round may miss their company.
    pub fn are_crowded(&self) -> bool {
        let [running, waiting] = self.times;
        waiting > running / 8
    }

    /// Whether they waited for a CPU for longer than they ran.
    pub fn are_starved(&self) -> bool {
        let [running, waiting] = self.times;
        waiting > running
    }

    pub fn share(&self) -> Option<f64> {
        (self.looks >= ENOUGH_LOOKS).then(|| ratio(self.asleep, self.looks))
    }
}

/// `call` has the number of a system call, and then its arguments in hexadecimal.
fn waits_for_a_lock(call: &str) -> Option<bool> {
    let [number, _, operation, value, ..] = call.split(' ').collect::<Vec<_>>()[..] else {
        return None;
    };
    let argument = |text: &str| u64::from_str_radix(text.strip_prefix("0x")?, 16).ok();
    let operation = i32::try_from(argument(operation)?).ok()? & libc::FUTEX_CMD_MASK;
    let waits = [libc::FUTEX_WAIT, libc::FUTEX_WAIT_BITSET].contains(&operation);
    let is_lock = operation == libc::FUTEX_LOCK_PI || waits && argument(value)? == CONTENDED;
    Some(number.parse() == Ok(libc::SYS_futex) && is_lock)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mutex_is_a_lock_and_a_condition_variable_is_not() {
        let futex =
            |arguments| waits_for_a_lock(&format!("{} 0x55d0 {arguments}", libc::SYS_futex));
        assert_eq!(futex("0x80 0x2 0x0"), Some(true));
        assert_eq!(futex("0x89 0x2 0x0"), Some(true));
        assert_eq!(futex("0x189 0x0 0x0"), Some(false));
        assert_eq!(waits_for_a_lock("1 0x3 0x80 0x2 0x0"), Some(false));
        assert_eq!(waits_for_a_lock("running\n"), None);
    }
}
