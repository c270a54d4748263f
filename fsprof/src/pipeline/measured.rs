//! The steps from a tally to a finished profile, for every source.

use fsprof_analysis::handoffs::{ContendedLine, Images, judge, measure};
use fsprof_analysis::tally::Tally;
use fsprof_capture::container::ContainerTasks;
use fsprof_profile::{Profile, Run};
use fsprof_report::render::text;

/// A profile without names, and so without verdicts. Naming can take a while, and needs no source.
pub(crate) struct MeasuredProfile {
    pub(crate) profile: Profile,
    pub(super) images: Images,
    contended_lines: Vec<ContendedLine>,
    /// Only a live run knows them.
    pub(super) container_tasks: Option<ContainerTasks>,
}

/// How much of a profile its reader will see.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Shown {
    Everything,
    Findings,
}

impl MeasuredProfile {
    pub(super) fn new(tally: &mut Tally, run: Run) -> Self {
        let (profile, images, contended_lines) = measure(tally, run);
        Self { profile, images, contended_lines, container_tasks: None }
    }

    pub(crate) fn name(mut self) -> Profile {
        fsprof_names::name(&mut self.profile, &self.images);
        self.finish()
    }

    pub(crate) fn name_for(mut self, shown: Shown) -> Profile {
        if shown == Shown::Everything {
            return self.name();
        }
        fsprof_names::name_findings(&mut self.profile, &self.images, text::UNEXPLAINED_SITES);
        self.finish()
    }

    /// Leaves the lines that no finding needs without names.
    pub(crate) fn name_contended(mut self) -> Profile {
        fsprof_names::name_contended(&mut self.profile, &self.images);
        self.finish()
    }

    fn finish(mut self) -> Profile {
        judge(&mut self.profile, &self.contended_lines);
        if let Some(container_tasks) = &mut self.container_tasks {
            container_tasks.label(&mut self.profile);
        }
        self.profile
    }
}
