//! Reads container ids and pod uids from the names that runtimes give to cgroups.

use std::path::Path;

/// 64 hexadecimal digits.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct ContainerId(String);

impl ContainerId {
    const DIGITS: usize = 64;

    pub(crate) fn parse(text: &str) -> Option<Self> {
        (text.len() == Self::DIGITS && is_hex(text)).then(|| Self(text.to_owned()))
    }

    /// The container that this cgroup was made for. Every runtime ends the name with the id.
    pub(crate) fn of_cgroup(directory: &Path) -> Option<Self> {
        let name = directory.file_name()?.to_str()?;
        let name = name.strip_suffix(".scope").unwrap_or(name);
        let (runtime, id) = name.rsplit_once(['-', ':']).unwrap_or(("", name));
        // Podman and CRI-O name the cgroup of their monitor process after the container, too.
        Self::parse(id).filter(|_| !runtime.ends_with("conmon"))
    }

    /// The innermost container that holds this cgroup.
    pub(crate) fn around_cgroup(directory: &Path) -> Option<Self> {
        directory.ancestors().find_map(Self::of_cgroup)
    }

    pub(crate) fn as_str(&self) -> &str {
        &self.0
    }
}

/// A UUID, or the hash that stands in for one in a static pod, without its separators.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct PodUid(String);

impl PodUid {
    const DIGITS: usize = 32;

    pub(crate) fn parse(text: &str) -> Option<Self> {
        let digits = text.replace(['-', '_'], "");
        (digits.len() == Self::DIGITS && is_hex(&digits)).then_some(Self(digits))
    }

    /// The pod that the kubelet made this cgroup for.
    pub(crate) fn of_cgroup(directory: &Path) -> Option<Self> {
        let name = directory.file_name()?.to_str()?;
        let (_, uid) = name.strip_suffix(".slice").unwrap_or(name).rsplit_once("pod")?;
        Self::parse(uid)
    }
}

fn is_hex(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn knows_each_runtime_under_each_driver() {
        let id = "0123456789abcdef".repeat(4);
        for (path, is_container) in [
            ("/docker/ID", true),
            ("/system.slice/docker-ID.scope", true),
            ("/libpod_parent/libpod-ID", true),
            ("/machine.slice/libpod-ID.scope/container", true),
            ("/system.slice/web.service/libpod-payload-ID", true),
            ("/default/ID", true),
            ("/system.slice/nerdctl-ID.scope", true),
            ("/kubepods/burstable/pod1/ID", true),
            ("/kubepods.slice/kubepods-pod1.slice/cri-containerd-ID.scope", true),
            ("/system.slice/containerd.service/kubepods-pod1.slice:cri-containerd:ID", true),
            ("/kubepods/pod1/crio-ID", true),
            ("/kubepods.slice/kubepods-pod1.slice/crio-ID.scope/container", true),
            ("/machine.slice/libpod-conmon-ID.scope", false),
            ("/kubepods/pod1/crio-conmon-ID", false),
            ("/system.slice/var-lib-docker-ID.mount", false),
            ("/docker/ID0", false),
            ("/system.slice/docker.service", false),
        ] {
            let found = ContainerId::around_cgroup(Path::new(&path.replace("ID", &id)));
            assert_eq!(found, ContainerId::parse(&id).filter(|_| is_container), "{path}");
        }
    }

    #[test]
    fn a_nested_container_is_its_own() {
        let path = format!("/docker/{}/kubepods/{}", "a".repeat(64), "b".repeat(64));
        let found = ContainerId::around_cgroup(Path::new(&path)).unwrap();
        assert_eq!(found.as_str(), "b".repeat(64));
    }

    #[test]
    fn knows_pods_under_each_driver() {
        let uid = PodUid::parse("6f1c0f0e-1111-4222-8333-944445555666");
        assert!(uid.is_some());
        for (name, is_pod) in [
            ("pod6f1c0f0e-1111-4222-8333-944445555666", true),
            ("pod6f1c0f0e111142228333944445555666", true),
            ("kubepods-burstable-pod6f1c0f0e_1111_4222_8333_944445555666.slice", true),
            ("kubepods-burstable.slice", false),
            ("kubepods", false),
        ] {
            assert_eq!(PodUid::of_cgroup(Path::new(name)), uid.clone().filter(|_| is_pod));
        }
    }
}
