//! What fsprof is allowed to do, and which of the kernel's guards explains a refusal.

use std::fs;

use rustix::thread::CapabilitySet;

use super::Check;

const SAMPLING: CapabilitySet = CapabilitySet::BPF.union(CapabilitySet::PERFMON);
const READING: CapabilitySet = CapabilitySet::SYS_PTRACE.union(CapabilitySet::DAC_READ_SEARCH);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Call {
    Bpf,
    PerfEventOpen,
}

#[derive(Clone, Debug)]
pub(crate) struct Permissions {
    capabilities: CapabilitySet,
    pub(crate) paranoia: Option<i32>,
    /// `None` if the kernel does not say.
    lockdown: Option<String>,
    has_seccomp_filter: bool,
    in_user_namespace: bool,
}

impl Permissions {
    pub(crate) fn read() -> Self {
        let read = |path| fs::read_to_string(path).unwrap_or_default();
        let uid_map = read("/proc/self/uid_map");
        Self {
            capabilities: rustix::thread::capabilities(None)
                .map_or(CapabilitySet::empty(), |sets| sets.effective),
            paranoia: fsprof_capture::live::scope::paranoia(),
            lockdown: read("/sys/kernel/security/lockdown")
                .split(['[', ']'])
                .nth(1)
                .map(Into::into),
            has_seccomp_filter: read("/proc/self/status").lines().any(|it| it == "Seccomp:\t2"),
            in_user_namespace: uid_map
                .split_whitespace()
                .nth(2)
                .is_some_and(|it| it != "4294967295"),
        }
    }

    /// A lack is never called fatal here: the calls themselves are tried next.
    pub(crate) fn check_privileges(&self) -> Check {
        const NAME: &str = "privileges";
        let lacking = self.lacking(SAMPLING | READING);
        if lacking.is_empty() {
            return Check::works(NAME, spell(SAMPLING | READING));
        }
        let effect = if lacking.intersects(SAMPLING) { "" } else { ", to read others' processes" };
        Check::missing(NAME, format!("lacks {}{effect}", spell(lacking)), grant(lacking))
    }

    pub(crate) fn check_lockdown(&self) -> Check {
        const NAME: &str = "lockdown";
        match self.lockdown.as_deref() {
            Some("confidentiality") => Check::missing(
                NAME,
                "confidentiality, which forbids BPF programs to read the kernel's memory",
                "boot with lockdown=integrity",
            ),
            mode => Check::works(NAME, mode.unwrap_or("none reported")),
        }
    }

    /// How to get a call that the kernel refused for want of permission.
    pub(crate) fn cure(&self, call: Call) -> String {
        let needed = if call == Call::Bpf { SAMPLING } else { CapabilitySet::PERFMON };
        // Debian and Ubuntu patch in levels above 2, which only CAP_SYS_ADMIN gets past.
        let is_paranoid = call == Call::PerfEventOpen
            && self.paranoia > Some(2)
            && !self.capabilities.contains(CapabilitySet::SYS_ADMIN);
        let lacking = self.lacking(needed);
        if self.in_user_namespace {
            "run fsprof outside this user namespace or rootless container".into()
        } else if is_paranoid && !lacking.is_empty() {
            "run fsprof with sudo, or allow users their own processes with `sudo sysctl \
             kernel.perf_event_paranoid=2`"
                .into()
        } else if !lacking.is_empty() {
            grant(lacking)
        } else if is_paranoid {
            "run `sysctl kernel.perf_event_paranoid=2`, or grant CAP_SYS_ADMIN".into()
        } else if self.lockdown.as_deref() == Some("confidentiality") {
            "boot with lockdown=integrity".into()
        } else if self.has_seccomp_filter {
            "allow bpf and perf_event_open in the seccomp profile of this container or unit".into()
        } else {
            "look for a denial by SELinux, AppArmor or lockdown in the kernel's log".into()
        }
    }

    fn lacking(&self, needed: CapabilitySet) -> CapabilitySet {
        let is_admin = self.capabilities.contains(CapabilitySet::SYS_ADMIN);
        needed - self.capabilities - if is_admin { SAMPLING } else { CapabilitySet::empty() }
    }
}

fn spell(capabilities: CapabilitySet) -> String {
    let names: Vec<_> = capabilities.iter_names().map(|(name, _)| format!("CAP_{name}")).collect();
    names.join(", ")
}

fn grant(capabilities: CapabilitySet) -> String {
    format!("run fsprof with sudo, or grant it {}", spell(capabilities))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cure_names_the_guard_that_refused() {
        let able = Permissions {
            capabilities: SAMPLING,
            paranoia: Some(2),
            lockdown: None,
            has_seccomp_filter: false,
            in_user_namespace: false,
        };
        let with = |change: fn(&mut Permissions)| {
            let mut access = able.clone();
            change(&mut access);
            access
        };
        for (access, call, cure) in [
            (with(|it| it.capabilities = CapabilitySet::PERFMON), Call::Bpf, "it CAP_BPF"),
            (with(|it| it.capabilities = CapabilitySet::BPF), Call::Bpf, "it CAP_PERFMON"),
            (with(|it| it.paranoia = Some(3)), Call::PerfEventOpen, "paranoid=2"),
            (
                with(|it| (it.paranoia, it.capabilities) = (Some(4), READING)),
                Call::PerfEventOpen,
                "sudo, or allow",
            ),
            (with(|it| it.paranoia = Some(3)), Call::Bpf, "SELinux"),
            (with(|it| it.capabilities = CapabilitySet::SYS_ADMIN), Call::Bpf, "SELinux"),
            (with(|it| it.has_seccomp_filter = true), Call::Bpf, "seccomp"),
            (with(|it| it.in_user_namespace = true), Call::Bpf, "user namespace"),
            (with(|it| it.lockdown = Some("confidentiality".into())), Call::Bpf, "=integrity"),
        ] {
            assert!(access.cure(call).contains(cure), "{access:?}: {}", access.cure(call));
        }
    }
}
