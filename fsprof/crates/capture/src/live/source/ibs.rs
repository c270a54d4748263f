//! The `ibs` source: AMD's samples of every kind of operation, of which BPF keeps the accesses.

use std::fs::File;
use std::os::unix::fs::MetadataExt;

use anyhow::{Context, Result, ensure};
use fsprof_common::data_src::ibs_reports_hitm;
use fsprof_profile::Source;

use super::pmu::Pmu;
use super::precise::PreciseSampler;
use super::rate::Rate;
use crate::live::machine;
use crate::live::scope::EventScope;

const PMU: &str = "ibs_op";

/// `None` if the machine has no IBS.
pub(crate) fn open(scope: &EventScope, rate: Rate) -> Result<Option<PreciseSampler>> {
    let Some(pmu) = Pmu::named(PMU) else { return Ok(None) };
    PreciseSampler::open(Source::Ibs, scope, rate, |source, scope| add_events(source, &pmu, scope))
        .map(Some)
}

fn add_events(source: &mut PreciseSampler, pmu: &Pmu, scope: &EventScope) -> Result<()> {
    let number = |key| machine::cpu_info(key)?.parse().ok();
    let model = number("cpu family").zip(number("model"));
    source.reports_hitm = model.is_some_and(|(family, model)| ibs_reports_hitm(family, model));

    // IBS refuses every `exclude_` flag, and before Linux 6.2 a cgroup or a thread too.
    let mut attributes = source.sampling(pmu.attributes("")?, 1);
    if scope.tasks.is_some() {
        let filter = pmu.set(&mut attributes, "swfilt", 1);
        ensure!(filter.is_ok(), "without root, it takes a kernel that can filter its samples");
    }
    let events = match (scope.open(&attributes), &scope.cgroup) {
        (Err(error), Some(cgroup))
            if error.raw_os_error() == Some(libc::EINVAL) && !scope.in_rings =>
        {
            source.cgroup_id = Some(id_of(cgroup)?);
            EventScope { cpus: scope.cpus.clone(), ..EventScope::new(None)? }.open(&attributes)
        }
        (opened, _) => opened,
    };
    source.events = events.context(PMU)?;
    Ok(())
}

/// The id by which BPF knows a cgroup.
fn id_of(cgroup: &File) -> Result<u64> {
    let is_v2 = rustix::fs::fstatfs(cgroup)?.f_type == libc::CGROUP2_SUPER_MAGIC;
    ensure!(is_v2, "before Linux 6.2 it cannot be limited to a v1 cgroup");
    Ok(cgroup.metadata()?.ino())
}
