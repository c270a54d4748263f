//! What a session gives: a profile, and all that is needed to name it later.

use crate::analysis::{self, Images, Witness};
use crate::container::Residents;
use crate::profile::Profile;

/// A profile without names, and so without verdicts. Naming can take a while, and needs no session.
pub struct Unnamed {
    pub(in crate::live) profile: Profile,
    pub(super) images: Images,
    pub(super) witnesses: Vec<Witness>,
    pub(super) residents: Residents,
}

impl Unnamed {
    pub fn name(mut self) -> Profile {
        crate::symbols::name(&mut self.profile, &self.images);
        self.finish()
    }

    /// Leaves the lines that no finding needs without names.
    pub fn name_contended(mut self) -> Profile {
        crate::symbols::name_contended(&mut self.profile, &self.images);
        self.finish()
    }

    fn finish(mut self) -> Profile {
        analysis::judge(&mut self.profile, &self.witnesses);
        self.residents.label(&mut self.profile);
        self.profile
    }
}
