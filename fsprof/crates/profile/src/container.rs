//! The container that a thread ran in.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Container {
    pub id: String,
    /// What Docker or Podman calls it, or its name within its pod.
    pub name: Option<String>,
    pub pod: Option<String>,
    /// The Kubernetes namespace of its pod.
    pub namespace: Option<String>,
}

impl Container {
    /// As `docker ps` prints it.
    pub fn short_id(&self) -> &str {
        self.id.get(..12).unwrap_or(&self.id)
    }

    /// Its name, or else its short id.
    pub fn label(&self) -> &str {
        self.name.as_deref().unwrap_or(self.short_id())
    }
}

/// Its label, after `NAMESPACE/POD/` if it is in a pod.
impl fmt::Display for Container {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let (Some(namespace), Some(pod)) = (&self.namespace, &self.pod) {
            write!(f, "{namespace}/{pod}/")?;
        }
        f.write_str(self.label())
    }
}
