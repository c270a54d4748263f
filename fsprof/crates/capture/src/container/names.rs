//! Gives a container its name and its pod, from whoever on this machine knows them.

use std::path::Path;

use fsprof_profile::Container;
use rustc_hash::FxHashMap;

use super::engine::Engine;
use super::id::{ContainerId, PodUid};
use super::kubelet::{Kubelet, LOG_FOLDER, PodName};
use super::name_cache::NameCache;
use crate::cgroup::Cgroup;

/// The names that were known at one moment.
#[derive(Debug, Default)]
pub(crate) struct ContainerNames {
    kubelet: Kubelet,
    engine_names: FxHashMap<ContainerId, String>,
    engine_error: Option<String>,
}

impl ContainerNames {
    pub(crate) fn of_kubelet() -> Self {
        Self { kubelet: Kubelet::read(Path::new(LOG_FOLDER)), ..Self::default() }
    }

    /// Also asks the engines, which can take seconds.
    pub(crate) fn read() -> Self {
        let mut names = Self::of_kubelet();
        for engine in Engine::all() {
            match engine.names() {
                Ok(listed) => {
                    log::debug!("{} containers are named by {engine:?}", listed.len());
                    names.engine_names.extend(listed);
                }
                Err(error) => names.engine_error = Some(format!("{error:#}")),
            }
        }
        names
    }

    /// Why an engine gave no names.
    pub(crate) fn engine_error(&self) -> Option<&str> {
        self.engine_error.as_deref()
    }

    /// `cgroup` is the container's own, or one below it. The answer is remembered, and fills the
    /// gaps of later ones.
    pub(crate) fn describe(&self, id: &ContainerId, cgroup: &Cgroup) -> Container {
        let in_pod = self.kubelet.containers.get(id);
        let pod = in_pod.map(|container| &container.pod).or_else(|| self.pod_around(cgroup));
        NameCache::shared().complete(Container {
            id: id.as_str().to_owned(),
            name: in_pod.map(|one| &one.name).or_else(|| self.engine_names.get(id)).cloned(),
            pod: pod.map(|pod| pod.name.clone()),
            namespace: pod.map(|pod| pod.namespace.clone()),
        })
    }

    /// Either of the kubelet's folders is enough: a pod is also known by its containers.
    pub(crate) fn pod_name(&self, pod: &Cgroup) -> Option<PodName> {
        let by_container = || {
            let below = pod.subtree();
            let mut ids = below.iter().filter_map(|one| ContainerId::of_cgroup(one.directory()));
            ids.find_map(|id| Some(&self.kubelet.containers.get(&id)?.pod))
        };
        self.pod_around(pod).or_else(by_container).cloned()
    }

    fn pod_around(&self, cgroup: &Cgroup) -> Option<&PodName> {
        self.kubelet.pods.get(&cgroup.directory().ancestors().find_map(PodUid::of_cgroup)?)
    }
}
