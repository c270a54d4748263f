//! Tries what sampling takes: BPF, perf events, each source, watchpoints and cgroups.

use anyhow::Error;
use fsprof_binary::btf::Btf;
use fsprof_capture::cgroup::Hierarchy;
use fsprof_capture::live::{MissingPrivilege, scope};
use fsprof_profile::Source;

use super::access::{Call, Permissions};
use super::{Check, CheckOutcome};
use crate::doctor::probe;

/// Those that a processor of this architecture can have.
const SOURCES: &[Source] = if cfg!(target_arch = "aarch64") {
    &[Source::Spe, Source::Timer]
} else {
    &[Source::Pebs, Source::Ibs, Source::Timer]
};

const IN_RINGS: &str = "perf rings stand in, and do not show the kernel's data";

pub(crate) fn check_all(access: &Permissions) -> Vec<Check> {
    let works = |check: &Check| check.outcome == CheckOutcome::Works;
    let btf = check_btf();
    let bpf = if works(&btf) { check_bpf(access) } else { Check::untried("BPF") };
    let events = check_events(access);
    let (has_events, can_sample) = (works(&events), events.outcome != CheckOutcome::Fails);

    let mut checks = vec![btf, bpf, events];
    for &source in SOURCES {
        checks.push(if can_sample { check_source(source) } else { Check::untried(source.name()) });
    }
    checks.push(if can_sample { check_watchpoints() } else { Check::untried("watchpoints") });
    checks.push(if has_events { check_cgroups() } else { Check::untried("cgroups") });
    checks
}

fn check_btf() -> Check {
    const CURE: &str =
        "use a kernel built with CONFIG_DEBUG_INFO_BTF, and keep /sys/kernel in view";
    match Btf::running() {
        Ok(_) => Check::works("BTF", "the kernel describes its types"),
        Err(error) => Check::missing("BTF", format!("{}; {IN_RINGS}", error.root_cause()), CURE),
    }
}

fn check_bpf(access: &Permissions) -> Check {
    match probe::load_bpf() {
        Ok(()) => Check::works("BPF", "the kernel accepts fsprof's program"),
        Err(error) if error.is::<MissingPrivilege>() => {
            Check::missing("BPF", format!("not permitted; {IN_RINGS}"), access.cure(Call::Bpf))
        }
        Err(error) => Check::missing(
            "BPF",
            format!("{}; {IN_RINGS}", cause(&error)),
            "`fsprof doctor -v` gives the reason",
        ),
    }
}

fn check_events(access: &Permissions) -> Check {
    const NAME: &str = "perf events";
    let level = access.paranoia.map_or("unknown".into(), |level| level.to_string());
    let at_level = |what: &str| format!("{what}, with perf_event_paranoid {level}");
    match probe::open_events(None) {
        Ok(cpus) => Check::works(NAME, at_level(&format!("open on {cpus} CPUs"))),
        Err(error) if error.is::<MissingPrivilege>() && scope::check_access(&[]).is_ok() => {
            let detail = at_level("only for your own processes");
            Check::missing(NAME, detail, access.cure(Call::PerfEventOpen))
        }
        Err(error) if error.is::<MissingPrivilege>() => {
            Check::fails(NAME, at_level("not permitted"), access.cure(Call::PerfEventOpen))
        }
        Err(error) => Check::fails(
            NAME,
            error.root_cause().to_string(),
            "use a kernel built with CONFIG_PERF_EVENTS, outside any sandbox that hides it",
        ),
    }
}

fn check_source(source: Source) -> Check {
    let detail = match probe::sample(source) {
        Ok(profile) if profile.totals.samples > 0 => {
            let rate = profile.run.frequency_hz.map(|hz| format!(", at {hz} Hz for 1% overhead"));
            return Check::works(
                source.name(),
                format!("gives samples{}", rate.unwrap_or_default()),
            );
        }
        Ok(_) => "it opens, but gives no samples".into(),
        Err(error) => cause(&error),
    };
    lack_of(source, detail)
}

fn lack_of(source: Source, detail: String) -> Check {
    let hardware = |processor| format!("it takes {processor}, bare or with its PMU passed through");
    match source {
        Source::Pebs => Check::missing(source.name(), detail, hardware("an Intel processor")),
        Source::Ibs => Check::missing(source.name(), detail, hardware("an AMD processor")),
        Source::Spe => Check::missing(
            source.name(),
            detail,
            hardware("an Arm processor that has SPE") + ", the arm_spe_pmu module, and kpti=off",
        ),
        Source::Timer => Check::fails(source.name(), detail, "`fsprof doctor -v` tells more"),
    }
}

fn check_watchpoints() -> Check {
    const CURE: &str = "stop the debugger or profiler that holds the slots; in a VM, the \
                        hypervisor must provide debug registers";
    match probe::count_watchpoints() {
        Ok(slots) => Check::works("watchpoints", format!("{slots} free, and they fire")),
        Err(error) => {
            let cure = error
                .downcast_ref::<crate::pipeline::watch::WatchpointDefect>()
                .map_or(CURE, |defect| defect.cure());
            Check::missing("watchpoints", error.root_cause().to_string(), cure)
        }
    }
}

fn check_cgroups() -> Check {
    const NAME: &str = "cgroups";
    let own = Hierarchy::find().and_then(|it| Ok((it.of(std::process::id())?, it)));
    let (own, hierarchy) = match own {
        Ok(found) => found,
        Err(error) => {
            return Check::missing(NAME, cause(&error), "mount the host's /sys/fs/cgroup");
        }
    };
    let layout = format!("{} at {}", hierarchy.version_name(), hierarchy.top());
    match probe::open_events(Some(&own)) {
        Ok(_) if hierarchy.top().is_root() => Check::works(NAME, layout),
        Ok(_) => Check::missing(
            NAME,
            format!("{layout}, which shows only this container"),
            "to name and select other containers, mount the host's /sys/fs/cgroup",
        ),
        Err(error) => Check::missing(
            NAME,
            format!("{layout} takes no events: {}", error.root_cause()),
            format!("run `echo +cpu > {}/cgroup.subtree_control`", hierarchy.top()),
        ),
    }
}

/// fsprof's errors read "cause; cure". A check has a cure of its own.
fn cause(error: &Error) -> String {
    format!("{error:#}").split(';').next().unwrap_or_default().to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_hardware_source_has_its_own_cure() {
        let cure = |source| lack_of(source, String::new()).cure.unwrap();
        assert!(cure(Source::Ibs).contains("an AMD processor"));
        assert!(cure(Source::Spe).contains("arm_spe_pmu"));
    }
}
