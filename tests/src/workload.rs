//! Builds the programs that the tests profile, in C, C++, Rust, Go, Fortran or Java, and keeps the
//! results.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::SystemTime;

use anyhow::{Context, Result, bail};

use crate::{Launch, paths};

/// A program or library to build. It has debug info unless a flag says otherwise.
#[derive(Clone, Debug, Hash)]
#[must_use]
pub struct Workload {
    source: PathBuf,
    compiler: Option<PathBuf>,
    flags: Vec<OsString>,
    name: Option<OsString>,
    environment: Vec<(OsString, OsString)>,
}

impl Workload {
    /// `source` is absolute or within `tests/workloads`. Its extension gives the language.
    pub fn new(source: impl AsRef<Path>) -> Self {
        Self {
            source: sources().join(source),
            compiler: None,
            flags: Vec::new(),
            name: None,
            environment: Vec::new(),
        }
    }

    /// A compiler other than `gcc`, `g++`, `rustc` or `go`.
    pub fn compiler(self, compiler: impl Into<PathBuf>) -> Self {
        Self { compiler: Some(compiler.into()), ..self }
    }

    /// For the arm64 guest. The source is C or C++.
    pub fn for_arm64(self) -> Result<Self> {
        let is_c = self.source.extension().is_some_and(|extension| extension == "c");
        Ok(self.compiler(paths::cross_tool(if is_c { "gcc" } else { "g++" })?))
    }

    /// More arguments for the compiler: options, other sources, libraries.
    pub fn flags(mut self, flags: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        self.flags.extend(flags.into_iter().map(|flag| flag.as_ref().to_owned()));
        self
    }

    /// A variable for the compiler's environment.
    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.environment.push((name.into(), value.into()));
        self
    }

    /// A file name other than the source's stem.
    pub fn named(self, name: impl Into<OsString>) -> Self {
        Self { name: Some(name.into()), ..self }
    }

    /// Returns the built file, in a directory of its own. Other tests share it, so change a copy.
    /// For Java, it is a directory of classes.
    pub fn build(&self) -> Result<PathBuf> {
        let key = BuildHasherDefault::<DefaultHasher>::default().hash_one(self);
        let dir = paths::cache(format!("workloads/{key:016x}"))?;
        let name = self.name.as_deref().or(self.source.file_stem()).context("no file name")?;
        let output = dir.join(name);

        let lock = File::open(&dir)?;
        lock.lock()?;
        let changed = last_change(&sources())?.max(last_change(&self.source)?);
        if !last_change(&output).is_ok_and(|built| built > changed) {
            self.command(&output)?.current_dir(dir).read()?;
        }
        Ok(output)
    }

    fn command(&self, output: &Path) -> Result<Command> {
        let Self { source, flags, .. } = self;
        let extension = source.extension().and_then(OsStr::to_str);
        if extension == Some("java") {
            let mut javac = Command::new(paths::java(17)?.with_file_name("javac"));
            javac.arg("-d").arg(output).arg("-sourcepath").arg(source.with_file_name(""));
            javac.args(flags).arg(source);
            return Ok(javac);
        }
        let (usual, defaults): (_, &[_]) = match extension {
            Some("c") => ("gcc", &["-g", "-pthread", "-D_GNU_SOURCE"]),
            Some("cc" | "cpp") => ("g++", &["-g", "-pthread", "-std=c++17"]),
            Some("rs") => ("rustc", &["-g", "--edition=2024"]),
            Some("go") => ("go", &["build"]),
            Some("f90") => ("gfortran", &["-g"]),
            _ => bail!("{} is in no known language", source.display()),
        };
        let compiler = self.compiler.as_deref().unwrap_or(Path::new(usual));
        let mut command = Command::new(paths::tool(compiler)?);
        command.args(defaults).arg("-o").arg(output).envs(self.environment.iter().cloned());
        // Go takes no option after a source, and a C linker no library before one.
        match extension {
            Some("go") => command.args(flags).arg(source).env("GOCACHE", paths::cache("go")?),
            Some("rs") => command.args(flags).arg(source),
            _ => command.arg("-I").arg(sources()).arg(source).args(flags),
        };
        Ok(command)
    }
}

fn sources() -> PathBuf {
    paths::workspace().join("tests/workloads")
}

/// When a file, or anything in a directory, was last written.
fn last_change(path: &Path) -> Result<SystemTime> {
    let metadata = fs::metadata(path).with_context(|| format!("finding {}", path.display()))?;
    let mut last = metadata.modified()?;
    if metadata.is_dir() {
        for entry in fs::read_dir(path)? {
            last = last.max(last_change(&entry?.path())?);
        }
    }
    Ok(last)
}
