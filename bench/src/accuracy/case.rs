//! A program whose answer is known, and how to build it and its twin.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::Result;
use fsprof_tests::{Workload, paths};

const EXPORT_CONTENDED: &str = "--add-exports=java.base/jdk.internal.vm.annotation=ALL-UNNAMED";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Answer {
    /// The program falsely shares the memory that it names, and its twin does not.
    FalseSharing,
    /// It truly shares that memory, and its twin gives each thread a copy.
    TrueSharing,
    /// Nothing is worth fixing.
    Nothing,
    /// Its threads sleep on a lock. What its twin gains is waiting, which fsprof does not predict.
    Sleeping,
}

/// A kind of change that a report can advise.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Remedy {
    Split,
    MoveOut,
    PadElements,
    AlignObjects,
    AlignAllocation,
    Partition,
    RuntimeOption,
    ShareLess,
}

impl Remedy {
    fn json_name(self) -> &'static str {
        match self {
            Self::Split => "split",
            Self::MoveOut => "move-out",
            Self::PadElements => "pad-elements",
            Self::AlignObjects => "align-objects",
            Self::AlignAllocation => "align-allocation",
            Self::Partition => "partition",
            Self::RuntimeOption => "runtime-option",
            Self::ShareLess => "share-less",
        }
    }
}

/// Aligning the type of an array's elements is the edit that both of these ask for.
pub(crate) const ALIGNED_ELEMENTS: &[Remedy] = &[Remedy::PadElements, Remedy::AlignObjects];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Variant {
    Original,
    Twin,
    /// The original after `fsprof fix`. A warning fails its build.
    Patched,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Case {
    /// Relative to `bench/corpus`.
    source: &'static str,
    /// For Java, an option of the JVM.
    optimization: &'static str,
    pub answer: Answer,
    /// The remedies that describe the twin's change. Without any, there is no twin.
    remedies: &'static [Remedy],
    /// Whether true sharing remains in the twin, so that a finding of it is right in both.
    pub shares_truly: bool,
    is_thin: bool,
}

impl Case {
    pub(crate) const fn innocent(source: &'static str) -> Self {
        Self {
            source,
            optimization: "-O2",
            answer: Answer::Nothing,
            remedies: &[],
            shares_truly: false,
            is_thin: false,
        }
    }

    pub(crate) const fn falsely(source: &'static str, remedies: &'static [Remedy]) -> Self {
        Self { answer: Answer::FalseSharing, ..Self::innocent(source) }.with_twin(remedies)
    }

    pub(crate) const fn truly(source: &'static str) -> Self {
        Self { answer: Answer::TrueSharing, ..Self::innocent(source) }
            .with_twin(&[Remedy::ShareLess])
    }

    pub(crate) const fn sleeping(source: &'static str) -> Self {
        Self { answer: Answer::Sleeping, ..Self::truly(source) }.and_truly()
    }

    pub(crate) const fn with_twin(self, remedies: &'static [Remedy]) -> Self {
        Self { remedies, ..self }
    }

    pub(crate) const fn and_truly(self) -> Self {
        Self { shares_truly: true, ..self }
    }

    pub(crate) const fn built_with(self, optimization: &'static str) -> Self {
        Self { optimization, ..self }
    }

    /// Its sharing gets few samples a line, so it is profiled for longer.
    pub(crate) const fn thin(self) -> Self {
        Self { is_thin: true, ..self }
    }

    pub(crate) fn name(&self) -> &'static str {
        self.source.rsplit_once('/').map_or(self.source, |(_, name)| name)
    }

    pub(crate) fn path(&self) -> PathBuf {
        paths::workspace().join("bench/corpus").join(self.source)
    }

    pub(crate) fn profiled_seconds(&self) -> u32 {
        if self.is_thin { 10 } else { 2 }
    }

    pub(crate) fn has_twin(&self) -> bool {
        !self.remedies.is_empty()
    }

    pub(crate) fn twin_unshares(&self) -> bool {
        self.remedies.contains(&Remedy::ShareLess)
    }

    /// `remedy` is as the JSON report names it.
    pub(crate) fn twin_applies(&self, remedy: &str) -> bool {
        self.remedies.iter().any(|applied| applied.json_name() == remedy)
    }

    /// Whether its twin changes only how data is laid out, in a language that has patches.
    pub(crate) fn is_of_layout(&self) -> bool {
        let others = [Remedy::Partition, Remedy::RuntimeOption, Remedy::ShareLess];
        self.answer == Answer::FalseSharing
            && self.remedies.iter().any(|remedy| !others.contains(remedy))
            && self.path().extension().is_some_and(|extension| extension != "py")
    }

    /// The program and its first arguments.
    pub(crate) fn command(&self, variant: Variant) -> Result<Vec<OsString>> {
        self.command_for(&self.path(), variant)
    }

    /// `path` is its source, or a copy of that.
    pub(crate) fn command_for(&self, path: &Path, variant: Variant) -> Result<Vec<OsString>> {
        let is_twin = variant == Variant::Twin;
        Ok(match path.extension().and_then(|text| text.to_str()) {
            Some("java") => {
                let mut command = vec![paths::java(21)?.into()];
                command
                    .extend(self.optimization.starts_with("-XX").then(|| self.optimization.into()));
                let fixes = ["-Dfixed=true", "-XX:-RestrictContended", "-XX:+UseCondCardMark"];
                command.extend(fixes.iter().filter(|_| is_twin).map(Into::into));
                let strict =
                    ["-Xlint:all", "-Werror"].iter().filter(|_| variant == Variant::Patched);
                let classes =
                    Workload::new(path).flags([EXPORT_CONTENDED]).flags(strict).build()?;
                let class = path.file_stem().unwrap_or_default();
                [command, vec!["-cp".into(), classes.into(), class.into()]].concat()
            }
            Some("py") => {
                let option = if is_twin { "-BXfixed" } else { "-B" };
                vec![paths::python(14)?.into(), option.into(), path.into()]
            }
            _ => vec![self.build(path, variant)?.into()],
        })
    }

    fn build(&self, path: &Path, variant: Variant) -> Result<PathBuf> {
        let workload = Workload::new(path);
        // Go takes the files of a program from one directory only.
        let go = |padding| [path.with_file_name("corpus.go"), path.with_file_name(padding)];
        let c = |more: &[&str]| workload.clone().flags([self.optimization, "-lm"]).flags(more);
        match (path.extension().and_then(|text| text.to_str()), variant) {
            (Some("go"), Variant::Twin) => workload.flags(go("corpus_fixed.go")),
            (Some("go"), _) => workload.flags(go("corpus_shared.go")),
            (Some("rs"), Variant::Original) => workload.flags(["-O"]),
            (Some("rs"), Variant::Twin) => workload.flags(["-O", r#"--cfg=feature="fixed""#]),
            (Some("rs"), Variant::Patched) => workload.flags(["-O", "-Dwarnings"]),
            (_, Variant::Original) => c(&[]),
            (_, Variant::Twin) => c(&["-DFIXED"]),
            (_, Variant::Patched) => c(&["-Wall", "-Wextra", "-Werror"]),
        }
        .build()
    }
}
