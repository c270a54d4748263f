//! Takes the checksums of the source files that `fsprof fix` may want to patch.

use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use fsprof_binary::image::Root;
use fsprof_profile::{Profile, SourceFile};

const MOST_FILES: usize = 64;
const EXTENSIONS: [&str; 10] = ["c", "h", "cc", "cpp", "cxx", "hh", "hpp", "hxx", "rs", "go"];

pub(crate) fn of(profile: &Profile) -> Vec<SourceFile> {
    profile.contended_files().into_iter().take(MOST_FILES).filter_map(read).collect()
}

/// The profiled program chose the path, so only source that anyone may read is looked at.
fn read(name: &str) -> Option<SourceFile> {
    let path = Some(Path::new(name)).filter(|path| path.is_absolute())?;
    EXTENSIONS.iter().find(|&&it| path.extension().is_some_and(|own| own == it))?;
    let (file, mut text) = (Root::default().open(path).ok()?, Vec::new());
    file.metadata()
        .ok()
        .filter(|it| it.mode() & libc::S_IROTH != 0 && it.len() <= SourceFile::LARGEST)?;
    file.take(SourceFile::LARGEST).read_to_end(&mut text).ok()?;
    Some(SourceFile { path: name.into(), checksum: SourceFile::checksum(&text) })
}
