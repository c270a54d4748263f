//! Keeps what containers were called. An engine forgets one that has ended, and can fail to answer.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use fsprof_profile::Container;

/// More than a node runs at once.
const GENERATION: usize = 2048;

/// One for the process, since a target is looked up before there is a session.
static CACHE: Mutex<NameCache> = Mutex::new(NameCache::new());

/// By id. What is not met again within two generations is dropped.
pub(crate) struct NameCache {
    recent: BTreeMap<String, Container>,
    older: BTreeMap<String, Container>,
}

impl NameCache {
    const fn new() -> Self {
        Self { recent: BTreeMap::new(), older: BTreeMap::new() }
    }

    pub(crate) fn shared() -> MutexGuard<'static, Self> {
        CACHE.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn has_name(&self, id: &str) -> bool {
        self.recent.get(id).or(self.older.get(id)).is_some_and(|known| known.name.is_some())
    }

    /// Fills in what was known earlier, and remembers the result.
    pub(crate) fn complete(&mut self, mut container: Container) -> Container {
        let id = &container.id;
        if let Some(known) = self.recent.remove(id).or_else(|| self.older.remove(id)) {
            container.name = container.name.or(known.name);
            container.pod = container.pod.or(known.pod);
            container.namespace = container.namespace.or(known.namespace);
        }
        if self.recent.len() >= GENERATION {
            self.older = std::mem::take(&mut self.recent);
        }
        self.recent.insert(container.id.clone(), container.clone());
        container
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keeps_the_latest_name_of_those_in_use() {
        let mut cache = NameCache::new();
        let mut name = |id: &str, name: Option<&str>| {
            let name = name.map(Into::into);
            cache.complete(Container { id: id.into(), name, ..Container::default() }).name
        };
        name("a", Some("old"));
        name("a", Some("web"));
        for other in 0..3 * GENERATION {
            name(&other.to_string(), Some("job"));
            assert_eq!(name("a", None).as_deref(), Some("web"));
        }
        assert_eq!(name("0", None), None);
    }
}
