//! Turns what the user called a container or a pod into its cgroup.

use std::fmt::Write;

use anyhow::{Error, Result, anyhow};
use fsprof_profile::Container;

use super::id::{ContainerId, PodUid};
use super::kubelet::{LOG_FOLDER, PodName};
use super::names::ContainerNames;
use crate::cgroup::{Cgroup, Hierarchy};

const MAX_LISTED: usize = 20;

type ContainerCgroups = Vec<(ContainerId, Cgroup)>;

/// Takes an id, a name or a unique prefix of an id, in Docker's order of preference.
pub fn find_container(hierarchy: &Hierarchy, wanted: &str) -> Result<Cgroup> {
    let (mut running, stopped) = running_and_stopped(&hierarchy.top());
    // A whole id needs no names, so it works while the engine hangs.
    if let Some(index) = running.iter().position(|(id, _)| id.as_str() == wanted) {
        return Ok(running.swap_remove(index).1);
    }
    let names = ContainerNames::read();
    let describe = |those: &ContainerCgroups| -> Vec<_> {
        those.iter().map(|(id, cgroup)| names.describe(id, cgroup)).collect()
    };
    let containers = describe(&running);
    match matching(&containers, wanted)[..] {
        [index] => Ok(running.swap_remove(index).1),
        [] if !matching(&describe(&stopped), wanted).is_empty() => {
            Err(anyhow!("the container {wanted:?} has no running process: start it first"))
        }
        [] => Err(unknown_container(wanted, &containers, &names, hierarchy)),
        ref several => Err(anyhow!(
            "{wanted:?} matches {} containers: give more of the id{}",
            several.len(),
            list(several.iter().map(|&index| row(&containers[index])))
        )),
    }
}

pub fn find_pod(hierarchy: &Hierarchy, wanted: &PodName) -> Result<Cgroup> {
    let names = ContainerNames::of_kubelet();
    let pods: Vec<(PodName, Cgroup)> = (hierarchy.top().subtree().into_iter())
        .filter(|cgroup| PodUid::of_cgroup(cgroup.directory()).is_some())
        .filter_map(|cgroup| Some((names.pod_name(&cgroup)?, cgroup)))
        .collect();
    // The cgroup of a pod's predecessor, which had the same name, can linger empty.
    let namesakes = pods.iter().filter(|(name, _)| name == wanted);
    if let Some((_, cgroup)) = namesakes.max_by_key(|(_, cgroup)| cgroup.is_populated()) {
        return Ok(cgroup.clone());
    }
    if pods.is_empty() {
        return Err(anyhow!(
            "no pod {wanted}, nor any other: run fsprof on the pod's node, with its \
             {LOG_FOLDER}/containers and {} in view",
            hierarchy.top()
        ));
    }
    let names = pods.iter().map(|(name, _)| name.to_string());
    Err(anyhow!("no pod {wanted} on this node, which has:{}", list(closest(names, &wanted.name))))
}

fn running_and_stopped(top: &Cgroup) -> (ContainerCgroups, ContainerCgroups) {
    let (mut running, stopped): (ContainerCgroups, ContainerCgroups) = (top.subtree().into_iter())
        .filter_map(|cgroup| Some((ContainerId::of_cgroup(cgroup.directory())?, cgroup)))
        .partition(|(_, cgroup)| cgroup.is_populated());
    running.sort();
    running.dedup_by(|inner, outer| inner.0 == outer.0);
    (running, stopped)
}

fn matching(containers: &[Container], wanted: &str) -> Vec<usize> {
    // Kubernetes prints ids as `containerd://ID`.
    let prefix = wanted.rsplit_once("://").map_or(wanted, |(_, id)| id).to_ascii_lowercase();
    let those = |test: &dyn Fn(&Container) -> bool| -> Vec<usize> {
        (0..containers.len()).filter(|&index| test(&containers[index])).collect()
    };
    let name = wanted.trim_start_matches('/');
    let named = those(&|one| one.name.as_deref() == Some(name) || one.to_string() == name);
    if named.is_empty() && !prefix.is_empty() {
        return those(&|one| one.id.starts_with(&prefix));
    }
    named
}

fn unknown_container(
    wanted: &str,
    containers: &[Container],
    names: &ContainerNames,
    hierarchy: &Hierarchy,
) -> Error {
    if containers.is_empty() && hierarchy.top().is_root() {
        return anyhow!("no container {wanted:?}: none is running on this machine. Start it first");
    }
    if containers.is_empty() {
        return anyhow!(
            "no container {wanted:?}: none is running under {}. In a container, mount the \
             host's /sys/fs/cgroup",
            hierarchy.top()
        );
    }
    let cure = match names.engine_error() {
        Some(engine_error) => format!(" ({engine_error})"),
        None if containers.iter().any(|one| one.name.is_none()) => {
            " (for names, set DOCKER_HOST to the socket of Docker or Podman)".to_owned()
        }
        None => String::new(),
    };
    let rows = list(closest(containers.iter().map(row), wanted));
    anyhow!("no container {wanted:?}{cure}. These are running:{rows}")
}

fn row(container: &Container) -> String {
    let (id, name) = (container.short_id(), container.to_string());
    if name == id { name } else { format!("{id}  {}", name.escape_debug()) }
}

/// All of them, with those that contain `wanted` first.
fn closest(rows: impl Iterator<Item = String>, wanted: &str) -> impl Iterator<Item = String> {
    let mut rows: Vec<_> = rows.map(|row| (!row.contains(wanted), row)).collect();
    rows.sort();
    rows.dedup();
    rows.into_iter().map(|(_, row)| row)
}

fn list(mut rows: impl Iterator<Item = String>) -> String {
    let mut text = String::new();
    for row in rows.by_ref().take(MAX_LISTED) {
        _ = write!(text, "\n  {row}");
    }
    match rows.count() {
        0 => text,
        more => format!("{text}\n  and {more} more"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_wins_over_a_prefix() {
        let containers = [("ab12", "web"), ("ab34", "db"), ("db56", "web")].map(|(id, name)| {
            Container { id: id.into(), name: Some(name.into()), ..Container::default() }
        });
        for (wanted, expected) in [
            ("ab1", &[0][..]),
            ("AB3", &[1]),
            ("cri-o://ab34", &[1]),
            ("ab", &[0, 1]),
            ("db", &[1]),
            ("/db", &[1]),
            ("db5", &[2]),
            ("web", &[0, 2]),
            ("we", &[]),
            ("", &[]),
        ] {
            assert_eq!(matching(&containers, wanted), expected, "{wanted}");
        }
    }

    #[test]
    fn a_long_list_keeps_the_near_misses() {
        let rows = (0..30).map(|number| format!("app-{number:02}")).chain(["zweb".to_owned()]);
        let text = list(closest(rows, "web"));
        assert!(text.starts_with("\n  zweb\n  app-00\n"), "{text}");
        assert!(text.ends_with("\n  app-18\n  and 11 more"), "{text}");
    }

    #[test]
    fn a_container_in_a_pod_goes_by_the_name_that_is_listed() {
        let containers = ["web-0", "web-1"].map(|pod| Container {
            id: "ab".into(),
            name: Some("server".into()),
            pod: Some(pod.into()),
            namespace: Some("shop".into()),
        });
        assert_eq!(matching(&containers, "shop/web-1/server"), [1]);
    }
}
