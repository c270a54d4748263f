//! The options that say what to profile.

use std::future::pending;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use clap::builder::NonEmptyStringValueParser;
use fsprof_capture::cgroup::Hierarchy;
use fsprof_capture::container;
use fsprof_capture::container::PodName;
use fsprof_capture::live::Target;

const LOOK_EVERY: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
#[group(skip)]
pub(crate) struct Options {
    /// Profile these processes, with all their children, present and future
    #[arg(short, long, value_name = "PID", group = "target", help_heading = "Target")]
    #[arg(value_delimiter = ',', value_parser = clap::value_parser!(u32).range(1..=i64::from(i32::MAX)))]
    pid: Vec<u32>,

    /// Profile a cgroup and those below it: its directory, or its path in /proc/PID/cgroup
    #[arg(long, value_name = "PATH", group = "target", help_heading = "Target")]
    cgroup: Option<PathBuf>,

    /// Profile a container: its id, a unique prefix of that, or its name
    #[arg(long, value_name = "ID", group = "target", help_heading = "Target")]
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    container: Option<String>,

    /// Profile a Kubernetes pod on this node
    #[arg(long, value_name = "NAMESPACE/NAME", group = "target", help_heading = "Target")]
    pod: Option<PodName>,
}

impl Options {
    /// The whole machine is the target unless an option names another.
    pub(crate) fn resolve(&self) -> Result<Target> {
        let cgroup = match (&self.cgroup, &self.container, &self.pod) {
            (Some(path), ..) => Hierarchy::find()?.resolve(path),
            (_, Some(wanted), _) => container::find_container(&Hierarchy::find()?, wanted),
            (.., Some(pod)) => container::find_pod(&Hierarchy::find()?, pod),
            _ if self.pid.is_empty() => return Ok(Target::Machine),
            _ => return Target::processes(&self.pid),
        };
        cgroup.map(Target::Cgroup)
    }

    /// Waits until the pod is made anew, which gives it another uid and so another cgroup.
    pub(crate) async fn successor(&self, target: &Target) -> Target {
        let (Some(_), Some(old)) = (&self.pod, target.as_cgroup()) else { return pending().await };
        loop {
            tokio::time::sleep(LOOK_EVERY).await;
            if !old.is_populated()
                && let Ok(Target::Cgroup(new)) = self.resolve()
                && new != *old
                && new.is_populated()
            {
                return Target::Cgroup(new);
            }
        }
    }
}
