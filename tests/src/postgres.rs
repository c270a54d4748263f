//! PostgreSQL under pgbench, as real code to profile.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result};
use rustix::process::Signal;

use crate::{Launch, Process, Sandbox, paths};

/// A server that holds the tables of pgbench.
pub struct Postgres {
    pub server: Process,
}

impl Postgres {
    pub fn start(sandbox: &Sandbox) -> Result<Self> {
        Self::start_with(sandbox, None)
    }

    /// `build` takes the place of Debian's `postgres`. It must have that one's release and folders.
    pub fn start_with(sandbox: &Sandbox, build: Option<&Path>) -> Result<Self> {
        install(sandbox)?;
        program(sandbox, "initdb")?.args(["--no-sync", "--auth=trust"]).read()?;
        if let Some(build) = build {
            fs::copy(build, programs(sandbox)?.join("postgres"))?;
        }
        let mut server = program(sandbox, "postgres")?
            .args(["--listen_addresses=", "--fsync=off", "--unix_socket_directories=."])
            // POSIX segments would outlive a killed server.
            .arg("--dynamic_shared_memory_type=mmap")
            .start()?;
        server.wait_for("ready to accept connections")?;
        program(sandbox, "pgbench")?.args(["--initialize", "--quiet"]).read()?;
        Ok(Self { server })
    }

    /// Starts clients that keep the sandbox's server busy with `SELECT`.
    pub fn load(sandbox: &Sandbox) -> Result<Process> {
        let load = ["--select-only", "--client=4", "--jobs=2", "--time=120"];
        program(sandbox, "pgbench")?.args(load).start()
    }

    /// Shuts the server down, so that it gives back its SysV segment.
    pub fn stop(self) -> Result<()> {
        self.server.signal(Signal::INT)?;
        self.server.finish()?.success().map(drop)
    }
}

/// Copies the server to where `nobody` can run it, because it refuses to run as root.
fn install(sandbox: &Sandbox) -> Result<()> {
    let bundle = paths::bundle("postgresql")?;
    Command::new("cp").arg("-R").arg(bundle).arg(sandbox.path("postgresql")).read()?;
    sandbox.command("install").args(["-d", "-o", "nobody", "data"]).read().map(drop)
}

fn programs(sandbox: &Sandbox) -> Result<PathBuf> {
    let mut versions = fs::read_dir(sandbox.path("postgresql/usr/lib/postgresql"))?;
    Ok(versions.next().context("no server")??.path().join("bin"))
}

/// One of PostgreSQL's programs. They talk through a socket in the data directory alone.
fn program(sandbox: &Sandbox, name: &str) -> Result<Command> {
    let (root, data) = (sandbox.path("postgresql"), sandbox.path("data"));
    let libraries = ["usr/lib", "lib"].map(|dir| root.join(dir).join("x86_64-linux-gnu"));
    let mut command = sandbox.unprivileged(programs(sandbox)?.join(name));
    command.env_clear().env("LD_LIBRARY_PATH", env::join_paths(libraries)?);
    command.env("PGDATA", &data).env("PGHOST", &data).env("PGDATABASE", "postgres");
    Ok(command)
}
