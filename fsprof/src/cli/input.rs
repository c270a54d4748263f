//! Opens the file that `report`, `annotate` and `diff` are given.

use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use fsprof_binary::image::Root;
use fsprof_capture::recording;
use fsprof_profile::Profile;

use super::sink::Sink;
use crate::pipeline::Shown;

#[derive(clap::Args)]
#[group(id = "input")]
pub(crate) struct Options {
    /// For a perf.data: look for its binaries and their debug files under this directory
    #[arg(long, value_name = "DIR")]
    symfs: Option<PathBuf>,

    /// For a perf.data: judge aligned pairs of cache lines as one
    #[arg(long)]
    double_cl: bool,
}

impl Options {
    /// Reads the profile or recording at `path`, or on standard input if that is `-`, unless writing
    /// to `sink` would destroy it. What is drawn from a private file stays private.
    pub(crate) fn load(&self, path: &Path, sink: &mut Sink, shown: Shown) -> Result<Profile> {
        let symfs = self.symfs.as_deref().map(open_symfs).transpose()?;
        let (name, file) = if path == "-" {
            ("standard input".into(), standard_input()?)
        } else {
            (path.to_string_lossy(), open(path)?)
        };
        ensure!(
            !file.metadata().is_ok_and(|file| sink.overwrites(&file)),
            "the output would overwrite its own input, {name}: give -o another path"
        );
        if !file.metadata().is_ok_and(|file| file.mode() & libc::S_IROTH != 0) {
            sink.keep_private();
        }
        crate::pipeline::read(file, symfs, self.double_cl, shown)
            .with_context(|| format!("cannot read {name}"))
    }
}

fn open_symfs(directory: &Path) -> Result<Root> {
    Root::at(directory).map_err(|error| {
        anyhow!("cannot open {}: {error}; give --symfs a directory", directory.display())
    })
}

fn standard_input() -> Result<File> {
    let stdin = io::stdin();
    ensure!(
        !stdin.is_terminal(),
        "standard input is a terminal: pipe a profile in, or name a file"
    );
    Ok(stdin.as_fd().try_clone_to_owned().context("cannot read standard input")?.into())
}

fn open(path: &Path) -> Result<File> {
    let name = path.display();
    ensure!(!path.join("data.0").is_file(), "cannot read {name}: {}", recording::IN_PARTS);
    // `perf record --kcore` writes a directory, with the recording inside.
    if path.join("kcore_dir").is_dir() && path.join("data").is_file() {
        return open(&path.join("data"));
    }
    ensure!(!path.is_dir(), "{name} is a directory: name a saved profile or a perf.data");
    File::open(path).map_err(|error| {
        let cure = match error.kind() {
            io::ErrorKind::PermissionDenied => "use sudo, or make the file readable",
            _ => "check the path, or save a profile with `fsprof -o FILE.json`",
        };
        anyhow!("cannot open {name}: {error}; {cure}")
    })
}
