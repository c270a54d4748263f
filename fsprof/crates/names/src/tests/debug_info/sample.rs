//! A compiled program in a root of its own, for tests to repackage and to damage.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use anyhow::{Context, Result};
use fsprof_binary::image::{BuildId, DebugInfo, ElfImage, Image, Root, Symbols};
use fsprof_profile::{Access, Address, Line, Module, Profile, Region, Site};
use fsprof_tests::{Launch, paths};
use tempfile::TempDir;

/// Where the program is, as seen from inside its root.
pub(crate) const PROGRAM: &str = "/usr/bin/sample";
/// The offset of `accounts[1].balance`.
const BALANCE: u64 = 56;

pub(crate) struct Sample {
    root: TempDir,
    pub(crate) deposit: u64,
    pub accounts: u64,
    pub(crate) motto: u64,
}

/// What a report would say of an access to `accounts[1].balance` from `deposit`.
#[derive(Debug)]
pub(crate) struct Names {
    pub function: Option<String>,
    pub line: Option<u32>,
    pub variable: Option<String>,
    pub field: Option<String>,
    pub notes: Vec<String>,
}

impl Sample {
    /// `compiler` is a command with its flags.
    pub(crate) fn build(compiler: &str) -> Result<Self> {
        paths::tool(compiler.split(' ').next().unwrap_or_default())?;
        let mut sample = Self { root: TempDir::new()?, deposit: 0, accounts: 0, motto: 0 };
        fs::create_dir_all(sample.path("/usr/bin"))?;
        fs::write(sample.path("/usr/bin/sample.c"), include_str!("sample.c"))?;
        let printed = sample.shell(&format!(
            "{compiler} -O1 -fPIE -c sample.c && {compiler} -pie sample.o -o sample && ./sample"
        ))?;
        let mut addresses = printed.lines();
        for address in [&mut sample.deposit, &mut sample.accounts, &mut sample.motto] {
            *address = addresses.next().context("too few addresses")?.parse()?;
        }
        Ok(sample)
    }

    /// Where a path of the sample's root is on this machine.
    pub(crate) fn path(&self, inside: impl AsRef<Path>) -> PathBuf {
        self.root.path().join(inside.as_ref().strip_prefix("/").unwrap_or(inside.as_ref()))
    }

    /// Runs `script` beside the program. `$ROOT` is the root, `$BY_ID` the debug file's place in
    /// the build-id folder, and `detach FILE` moves the debug info and symbols to that file.
    pub(crate) fn shell(&self, script: &str) -> Result<String> {
        const DETACH: &str = r#"detach() {
            mkdir -p "$(dirname "$1")"; objcopy --only-keep-debug sample "$1"; strip sample; }"#;
        let by_id = self.build_id().map(|id| self.path(id.debug_path())).unwrap_or_default();
        Command::new("sh")
            .args(["-ec", &format!("{DETACH}\n{script}")])
            .current_dir(self.path("/usr/bin"))
            .envs([("ROOT", self.root.path()), ("BY_ID", &by_id)])
            .read()
    }

    pub(crate) fn build_id(&self) -> Option<BuildId> {
        BuildId::new(self.image().ok()?.build_id()?)
    }

    pub(crate) fn root(&self) -> Result<Root> {
        Ok(Root::at(self.root.path())?)
    }

    pub(crate) fn image(&self) -> Result<ElfImage> {
        Ok(ElfImage::open(File::open(self.path(PROGRAM))?, Path::new(PROGRAM))?
            .within(self.root()?))
    }

    pub(crate) fn names(&self, image: ElfImage) -> Names {
        let region = Region::Module { module: 0, address: Address(self.accounts + BALANCE) };
        let access = Access { region, size: Some(8), ..Access::default() };
        let mut profile = Profile {
            threads: vec![fsprof_profile::Thread::default()],
            modules: vec![Module { path: PROGRAM.to_owned(), ..Module::default() }],
            sites: vec![Site {
                module: Some(0),
                address: Address(self.deposit),
                ..Site::default()
            }],
            lines: vec![Line { accesses: vec![access], ..Line::default() }],
            ..Profile::default()
        };
        crate::name(&mut profile, &[Some(Arc::new(image))]);
        let frame = profile.sites[0].frames.pop().unwrap_or_default();
        let data = profile.lines[0].accesses.remove(0).name;
        Names {
            function: frame.function,
            line: frame.line,
            variable: data.variable.map(|variable| variable.name),
            field: data.field,
            notes: profile.notes,
        }
    }

    /// Fails unless the program has all its names, and nothing to warn of.
    #[track_caller]
    pub(crate) fn assert_named(&self, image: ElfImage, case: &str) {
        let symbol = image.symbol_at(self.accounts).map(|symbol| symbol.name);
        assert_eq!(symbol.as_deref(), Some("accounts"), "{case}: {:?}", image.dwarf().err());
        let names = self.names(image);
        let found = [&names.function, &names.variable, &names.field].map(Option::as_deref);
        assert_eq!(found, ["deposit", "accounts", "balance"].map(Some), "{case}: {names:?}");
        assert!(names.line.is_some() && names.notes.is_empty(), "{case}: {names:?}");
    }

    /// Fails unless the program's types are lost, with one note that contains `cause`.
    #[track_caller]
    pub(crate) fn assert_lost(&self, image: ElfImage, cause: &str) {
        let names = self.names(image);
        assert_eq!(names.field, None, "{cause}: {names:?}");
        assert!(matches!(&names.notes[..], [note] if note.contains(cause)), "{cause}: {names:?}");
    }
}
