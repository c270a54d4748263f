//! Names pods and their containers from the file names in the kubelet's log folders.
//!
//! These are the same under every runtime, and need no credentials. No log is opened.

use std::path::Path;
use std::str::FromStr;
use std::{fmt, fs};

use rustc_hash::FxHashMap;

use super::id::{ContainerId, PodUid};

pub(crate) const LOG_FOLDER: &str = "/var/log";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PodName {
    pub namespace: String,
    pub name: String,
}

impl FromStr for PodName {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.split('/').collect::<Vec<_>>()[..] {
            [namespace, name] if !namespace.is_empty() && !name.is_empty() => {
                Ok(Self { namespace: namespace.to_owned(), name: name.to_owned() })
            }
            _ => Err("expected NAMESPACE/NAME, such as default/web-0"),
        }
    }
}

impl fmt::Display for PodName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct PodContainer {
    pub pod: PodName,
    pub name: String,
}

/// What the kubelet runs, or lately ran. Empty on a machine that has none.
#[derive(Debug, Default)]
pub(crate) struct Kubelet {
    pub(crate) pods: FxHashMap<PodUid, PodName>,
    pub containers: FxHashMap<ContainerId, PodContainer>,
}

impl Kubelet {
    pub(crate) fn read(log_folder: &Path) -> Self {
        let names_in = |folder: &str| {
            let entries = fs::read_dir(log_folder.join(folder)).into_iter().flatten().flatten();
            entries.filter_map(|entry| entry.file_name().into_string().ok())
        };
        Self {
            pods: names_in("pods").filter_map(|name| parse_pod(&name)).collect(),
            containers: names_in("containers").filter_map(|name| parse_container(&name)).collect(),
        }
    }
}

/// `NAMESPACE_NAME_UID`. Kubernetes allows no underscore in any of them.
fn parse_pod(folder: &str) -> Option<(PodUid, PodName)> {
    let (namespace, rest) = folder.split_once('_')?;
    let (name, uid) = rest.split_once('_')?;
    Some((PodUid::parse(uid)?, PodName { namespace: namespace.into(), name: name.into() }))
}

/// `POD_NAMESPACE_CONTAINER-ID.log`
fn parse_container(link: &str) -> Option<(ContainerId, PodContainer)> {
    let (pod, rest) = link.strip_suffix(".log")?.split_once('_')?;
    let (namespace, rest) = rest.split_once('_')?;
    let (name, id) = rest.rsplit_once('-')?;
    let pod = PodName { namespace: namespace.into(), name: pod.into() };
    Some((ContainerId::parse(id)?, PodContainer { pod, name: name.into() }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_both_folders_and_skips_strays() {
        let (id, uid) = ("c".repeat(64), "6f1c0f0e-1111-4222-8333-944445555666");
        let logs = tempfile::tempdir().unwrap();
        for entry in [
            format!("pods/shop_web-0_{uid}"),
            format!("containers/web-0_shop_side-car-{id}.log"),
            "pods/lost+found".to_owned(),
            "containers/a_b_c-d.log".to_owned(),
        ] {
            fs::create_dir_all(logs.path().join(entry)).unwrap();
        }
        let kubelet = Kubelet::read(logs.path());
        let pod: PodName = "shop/web-0".parse().unwrap();
        assert_eq!(Vec::from_iter(kubelet.pods), [(PodUid::parse(uid).unwrap(), pod.clone())]);
        assert_eq!(
            Vec::from_iter(kubelet.containers),
            [(ContainerId::parse(&id).unwrap(), PodContainer { pod, name: "side-car".into() })]
        );
    }

    #[test]
    fn a_pod_name_has_two_parts() {
        for text in ["web", "/web", "shop/", "a/b/c"] {
            assert!(text.parse::<PodName>().is_err(), "{text}");
        }
    }
}
