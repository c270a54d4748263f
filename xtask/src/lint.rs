//! Runs the formatter's check and the linters over every source file, in each language.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

use crate::steps::{Lacking, Steps, need};
use crate::{bpf, cross, setup, target_dir, tools_dir};

type Linter = fn(&Shell) -> Result<()>;

const LINTERS: [(&str, Linter); 11] = [
    ("crates", crates),
    ("arm64", cross::lint),
    ("BPF", bpf::lint_all),
    ("Rust programs", rust_programs),
    ("C and C++", c_and_cpp),
    ("Fortran", fortran),
    ("Go", go),
    ("Java", java),
    ("JavaScript", javascript),
    ("Python", python),
    ("shell", shell),
];

/// Where the header is that workloads include.
const INCLUDE: &str = "-Itests/workloads";

pub(crate) fn run(sh: &Shell) -> Result<()> {
    let steps = Steps::new();
    steps.run("set up", || setup::run(sh));
    all(sh, &steps);
    steps.finish()
}

/// Runs them all, even after one has failed.
pub(crate) fn all(sh: &Shell, steps: &Steps) {
    for (name, linter) in LINTERS {
        steps.run(&format!("lint {name}"), || linter(sh));
    }
}

/// The project's files, committed or not, that match one of git's `patterns`.
fn files(sh: &Shell, patterns: &[&str]) -> Result<Vec<PathBuf>> {
    let list = cmd!(sh, "git ls-files --cached --others --exclude-standard -- {patterns...}");
    Ok(list.read()?.lines().filter(|path| sh.path_exists(path)).map(PathBuf::from).collect())
}

fn crates(sh: &Shell) -> Result<()> {
    cmd!(sh, "cargo fmt --all --check").run()?;
    let host_crates = ["--workspace", "--exclude", "fsprof-ebpf"];
    let clippy = cmd!(sh, "cargo clippy --locked --all-targets {host_crates...}");
    Ok(clippy.args(["--", "-D", "warnings"]).run()?)
}

/// Those of `files` that hold `text`, and the others.
fn split_by(sh: &Shell, text: &str, files: Vec<PathBuf>) -> (Vec<PathBuf>, Vec<PathBuf>) {
    files.into_iter().partition(|file| sh.read_file(file).is_ok_and(|all| all.contains(text)))
}

/// Programs that belong to no crate, each with its modules.
fn rust_programs(sh: &Shell) -> Result<()> {
    let out = sh.create_dir(target_dir(sh).join("lint"))?;
    let sources = files(sh, &["tests/workloads/*.rs", "bench/*.rs", ":!bench/src"])?;
    cmd!(sh, "rustfmt --check --edition 2024").args(&sources).quiet().run()?;
    let (programs, _) = split_by(sh, "fn main(", sources);
    // Clippy cannot check one that uses a crate which only its benchmark fetches.
    let (_, programs) = split_by(sh, "use crossbeam_", programs);
    for file in split_by(sh, "use tokio::", programs).1 {
        cmd!(sh, "clippy-driver --edition 2024 --emit=metadata --out-dir {out} {file}")
            .args(["-Dwarnings", "-Dclippy::pedantic"])
            .quiet()
            .run()?;
    }
    Ok(())
}

fn c_and_cpp(sh: &Shell) -> Result<()> {
    need(&["gcc", "g++", "cppcheck"])?;
    let sources = files(sh, &["*.c", "*.cc", "*.cpp"])?;
    // A kernel module compiles only against its kernel, where its test denies warnings too.
    let (_, programs) = split_by(sh, "<linux/module.h>", sources.clone());
    programs.iter().try_for_each(|source| compile_strictly(sh, source))?;
    Ok(cmd!(sh, "cppcheck --quiet --error-exitcode=1 --inline-suppr {INCLUDE}")
        .args(["--enable=warning,performance,portability", "-Dalignas(x)=", "--force"])
        .args(sources)
        .quiet()
        .run()?)
}

fn compile_strictly(sh: &Shell, source: &Path) -> Result<()> {
    let is_c = source.extension().is_some_and(|extension| extension == "c");
    let compiler = if is_c { cmd!(sh, "gcc -D_GNU_SOURCE") } else { cmd!(sh, "g++ -std=c++17") };
    let strict = compiler.args(["-fsyntax-only", "-fopenmp", "-Wall", "-Wextra", "-Werror"]);
    Ok(strict.arg(INCLUDE).arg(source).quiet().run()?)
}

fn fortran(sh: &Shell) -> Result<()> {
    need(&["gfortran"])?;
    let (modules, sources) = (sh.create_temp_dir()?, files(sh, &["*.f90"])?);
    let strict = cmd!(sh, "gfortran -fsyntax-only -fopenmp -std=f2018 -Wall -Wextra -Werror -J");
    Ok(strict.arg(modules.path()).args(sources).quiet().run()?)
}

fn go(sh: &Shell) -> Result<()> {
    need(&["go", "gofmt"])?;
    let sources = files(sh, &["*.go"])?;
    let changes = cmd!(sh, "gofmt -d").args(&sources).read()?;
    ensure!(changes.is_empty(), "{changes}");
    let (programs, mut helpers) = split_by(sh, "func main(", sources);
    // A twin's helper declares the same names as the original's.
    helpers.retain(|helper| !helper.to_string_lossy().ends_with("_fixed.go"));
    for program in programs {
        let beside = helpers.iter().filter(|helper| helper.parent() == program.parent());
        cmd!(sh, "go vet {program} {beside...}").quiet().run()?;
    }
    Ok(())
}

fn java(sh: &Shell) -> Result<()> {
    let javac = tools_dir()?.join("bundles/jdk-17/lib/jvm/bin/javac");
    ensure!(javac.exists(), Lacking("the bundle jdk-17".into()));
    let (classes, sources) = (sh.create_temp_dir()?, files(sh, &["*.java"])?);
    let exports = ["misc", "vm.annotation"]
        .map(|package| format!("--add-exports=java.base/jdk.internal.{package}=ALL-UNNAMED"));
    let strict = cmd!(sh, "{javac} -Xlint:all -Werror {exports...} -d");
    Ok(strict.arg(classes.path()).args(sources).quiet().run()?)
}

fn python(sh: &Shell) -> Result<()> {
    need(&["flake8", "mypy"])?;
    cmd!(sh, "flake8 --max-line-length=100").args(files(sh, &["*.py"])?).quiet().run()?;
    let checked = files(sh, &["*.py", ":!tests"])?;
    Ok(cmd!(sh, "mypy --strict --cache-dir=/dev/null {checked...}").quiet().run()?)
}

fn javascript(sh: &Shell) -> Result<()> {
    need(&["eslint", "tsc"])?;
    let scripts = &files(sh, &["*.js"])?;
    // Debian's eslint finds its modules by itself only under Debian's own Node.js.
    let eslint = cmd!(sh, "eslint --format unix --max-warnings 0 {scripts...}");
    eslint.env("NODE_PATH", "/usr/share/nodejs").quiet().run()?;
    Ok(cmd!(sh, "tsc --noEmit --allowJs --checkJs --strict --target es2019 {scripts...}")
        .quiet()
        .run()?)
}

fn shell(sh: &Shell) -> Result<()> {
    need(&["shellcheck"])?;
    let scripts = files(sh, &["*.sh", ".ci/run"])?;
    Ok(cmd!(sh, "shellcheck {scripts...}").quiet().run()?)
}
