//! Finds the identities that are like a given one, without comparing it with all.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

use super::identity::{FindingIdentity, Likeness, Trait};

pub(crate) struct Lookalikes<'i, 'a> {
    identities: &'i [FindingIdentity<'a>],
    by_trait: FxHashMap<Trait<'a>, BTreeSet<usize>>,
}

impl<'i, 'a> Lookalikes<'i, 'a> {
    pub(crate) fn among(identities: &'i [FindingIdentity<'a>]) -> Self {
        let mut by_trait = FxHashMap::<_, BTreeSet<_>>::default();
        for (index, identity) in identities.iter().enumerate() {
            for shown in identity.traits() {
                by_trait.entry(shown).or_default().insert(index);
            }
        }
        Self { identities, by_trait }
    }

    /// Their indexes.
    pub(crate) fn of(&self, identity: &FindingIdentity<'a>, likeness: Likeness) -> BTreeSet<usize> {
        let sought = identity.traits_of_the_like(likeness);
        let mut found: BTreeSet<_> =
            sought.iter().filter_map(|it| self.by_trait.get(it)).flatten().copied().collect();
        found.retain(|&index| identity.is_like(&self.identities[index], likeness));
        found
    }

    /// It is found no more.
    pub(crate) fn remove(&mut self, index: usize) {
        for shown in self.identities[index].traits() {
            self.by_trait.entry(shown).or_default().remove(&index);
        }
    }
}
