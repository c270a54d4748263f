//! A child process under ptrace, which can be run in single steps.

use std::fs::File;
use std::mem::MaybeUninit;
use std::os::unix::fs::FileExt;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::Duration;
use std::{io, ptr, thread};

use anyhow::Result;
use fsprof_common::recipe::TargetMemory;
use rustix::process::{Pid, Signal, WaitOptions, waitpid};

pub(crate) struct Tracee {
    child: Child,
    memory: File,
}

impl Tracee {
    /// Starts the program, stopped before its first instruction.
    pub(crate) fn start(command: &mut Command) -> Result<Self> {
        // SAFETY: the closure makes one system call, which takes no pointer.
        unsafe { command.pre_exec(|| control(libc::PTRACE_TRACEME, 0)) };
        let child =
            command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
        waitpid(Some(Pid::from_child(&child)), WaitOptions::empty())?;
        Ok(Self { memory: File::open(format!("/proc/{}/mem", child.id()))?, child })
    }

    pub(crate) fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Runs one instruction. Returns whether the program is still there.
    pub(crate) fn step(&self) -> Result<bool> {
        control(libc::PTRACE_SINGLESTEP, self.pid())?;
        self.wait_for(Signal::TRAP, libc::PTRACE_SINGLESTEP)
    }

    /// Runs at full speed for a while. Returns whether the program is still there.
    pub(crate) fn skip(&self, time: Duration) -> Result<bool> {
        control(libc::PTRACE_CONT, self.pid())?;
        thread::sleep(time);
        // Sent to the process, the signal could reach another thread, and stop that for good.
        // SAFETY: the call takes no pointer.
        check(unsafe { libc::syscall(libc::SYS_tgkill, self.pid(), self.pid(), libc::SIGSTOP) })?;
        self.wait_for(Signal::STOP, libc::PTRACE_CONT)
    }

    pub(crate) fn registers(&self) -> Result<libc::user_regs_struct> {
        // SAFETY: it is made of integers.
        unsafe { self.register_set(libc::NT_PRSTATUS) }
    }

    /// # Safety
    /// Any bits must be valid as a `T`.
    pub(crate) unsafe fn register_set<T>(&self, set: libc::c_int) -> Result<T> {
        let mut registers = MaybeUninit::<T>::zeroed();
        let iov_len = size_of_val(&registers);
        let mut buffer = libc::iovec { iov_base: registers.as_mut_ptr().cast(), iov_len };
        let set = libc::c_long::from(set);
        // SAFETY: the kernel writes no more than `buffer` describes, and any bits are valid there.
        unsafe {
            check(libc::ptrace(libc::PTRACE_GETREGSET, self.pid(), set, &raw mut buffer))?;
            Ok(registers.assume_init())
        }
    }

    /// Zeros stand for what is not mapped.
    pub(crate) fn code_at(&self, address: u64) -> Result<[u8; 16]> {
        let mut code = [0; 16];
        self.memory.read_at(&mut code, address)?;
        Ok(code)
    }

    /// Other signals are dropped, so that no handler breaks into the steps.
    fn wait_for(&self, signal: Signal, resume: libc::c_uint) -> Result<bool> {
        loop {
            let status = waitpid(Some(Pid::from_child(&self.child)), WaitOptions::empty())?;
            match status.and_then(|(_, status)| status.stopping_signal()) {
                Some(stop) if stop == signal.as_raw() => return Ok(true),
                Some(_) => control(resume, self.pid())?,
                None => return Ok(false),
            }
        }
    }
}

impl TargetMemory for Tracee {
    fn read(&self, address: u64, bytes: u8) -> Option<u64> {
        let mut word = [0; 8];
        self.memory.read_exact_at(&mut word[..bytes.into()], address).ok()?;
        Some(u64::from_le_bytes(word))
    }
}

impl Drop for Tracee {
    fn drop(&mut self) {
        // An error means that it has ended and been waited for, and that its id is free again.
        if self.child.try_wait().is_ok() {
            let _ = self.child.kill();
            let _ = self.child.wait();
        }
    }
}

pub(crate) fn is_gone(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().and_then(io::Error::raw_os_error) == Some(libc::ESRCH)
}

fn control(request: libc::c_uint, pid: u32) -> io::Result<()> {
    let nothing = ptr::null_mut::<libc::c_void>();
    // SAFETY: no memory of this process is passed.
    check(unsafe { libc::ptrace(request, pid, nothing, nothing) })
}

fn check(result: libc::c_long) -> io::Result<()> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}
