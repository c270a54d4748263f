//! A debuginfod client. It takes the settings of the elfutils client, and shares its cache.

mod progress;
mod transfer;

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock, Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use tempfile::NamedTempFile;
use ureq::Agent;
use ureq::tls::{Certificate, TlsConfig};

use self::progress::Progress;
use self::transfer::{DownloadLimits, Downloader, Unresponsive};
use crate::image::build_id::BuildId;
use crate::image::elf::file::Elf;

/// A server may have to unpack a large package before it can answer.
const DEFAULT_TIMEOUT_S: i64 = 90;
/// An endless answer must not fill the disk.
const DEFAULT_MAX_SIZE: i64 = 2 << 30;
/// How long a server that did not answer is left alone, so that it delays a report only once.
const PAUSE: Duration = Duration::from_mins(10);

#[derive(Debug)]
pub struct Debuginfod {
    servers: Vec<Server>,
    downloader: Downloader,
    cache: Option<PathBuf>,
}

#[derive(Debug)]
struct Server {
    url: String,
    failed_at: Mutex<Option<Instant>>,
}

/// If a download is running, ends it and allows no more. Names then do without what is missing.
pub fn abandon_downloads() -> bool {
    Debuginfod::from_environment().is_some_and(|client| client.downloader.abandon())
}

impl Debuginfod {
    pub(crate) fn from_environment() -> Option<&'static Self> {
        static CLIENT: LazyLock<Option<Debuginfod>> =
            LazyLock::new(|| Debuginfod::new(|name| std::env::var(name).ok()));
        // Tests talk only to servers that they start.
        if cfg!(test) { None } else { CLIENT.as_ref() }
    }

    /// `None` unless `DEBUGINFOD_URLS` names a server.
    pub fn new(variable: impl Fn(&str) -> Option<String>) -> Option<Self> {
        let variable = |name: &str| variable(name).filter(|value| !value.trim().is_empty());
        let urls = variable("DEBUGINFOD_URLS")?;
        // Words such as `ima:enforcing` set policy for other clients.
        let servers = urls.split_whitespace().filter(|word| !word.starts_with("ima:"));
        let limits = limits(variable);
        Some(Self {
            servers: servers.map(Server::new).collect(),
            downloader: Downloader::new(agent(limits), limits),
            cache: cache_directory(variable),
        })
    }

    pub fn debug_file(&self, id: &BuildId) -> Result<Elf> {
        self.fetch(id, "debuginfo")
    }

    pub fn executable(&self, id: &BuildId) -> Result<Elf> {
        self.fetch(id, "executable")
    }

    fn fetch(&self, id: &BuildId, artifact: &str) -> Result<Elf> {
        let entry = self.cache.as_ref().map(|cache| cache.join(id.to_string()).join(artifact));
        let cached = entry.as_ref().and_then(|entry| verified(&File::open(entry).ok()?, id).ok());
        if let Some(elf) = cached {
            return Ok(elf);
        }
        let mut failure = anyhow!("no server has it");
        for server in &self.servers {
            match self.download(server, id, artifact, entry.as_deref()) {
                Ok(Some(elf)) => return Ok(elf),
                Ok(None) => {}
                Err(error) => failure = error.context(server.public_name()),
            }
        }
        Err(failure)
    }

    fn download(
        &self,
        server: &Server,
        id: &BuildId,
        artifact: &str,
        entry: Option<&Path>,
    ) -> Result<Option<Elf>> {
        ensure!(!server.is_paused(), "an earlier request failed");
        let subject = format!("asking {} for {artifact} {id}", server.public_name());
        log::debug!("{subject}");
        let mut file = self.scratch_file().context("cannot store the download")?;
        let url = format!("{}/buildid/{id}/{artifact}", server.url);
        let outcome = self.downloader.copy(url, &mut file, Progress::new(subject));
        if outcome.as_ref().is_err_and(anyhow::Error::is::<Unresponsive>) {
            server.pause();
        }
        if !outcome? {
            return Ok(None);
        }
        let elf = verified(file.as_file(), id)?;
        if let Some(Err(error)) = entry.map(|entry| keep(file, entry)) {
            log::debug!("cannot cache {artifact} {id}: {error}");
        }
        Ok(Some(elf))
    }

    fn scratch_file(&self) -> io::Result<NamedTempFile> {
        let in_cache =
            |cache| fs::create_dir_all(cache).and_then(|()| NamedTempFile::new_in(cache));
        self.cache
            .as_ref()
            .and_then(|cache| in_cache(cache).ok())
            .map_or_else(NamedTempFile::new, Ok)
    }
}

impl Server {
    fn new(url: &str) -> Self {
        let url = url.trim_end_matches('/');
        let url = if url.contains("://") { url.to_owned() } else { format!("http://{url}") };
        Self { url, failed_at: Mutex::new(None) }
    }

    /// Reports get passed around, and a URL can hold a password.
    fn public_name(&self) -> String {
        self.url.rsplit('@').next().unwrap_or_default().to_owned()
    }

    fn is_paused(&self) -> bool {
        let failed_at = *self.failed_at.lock().unwrap_or_else(PoisonError::into_inner);
        failed_at.is_some_and(|time| time.elapsed() < PAUSE)
    }

    fn pause(&self) {
        *self.failed_at.lock().unwrap_or_else(PoisonError::into_inner) = Some(Instant::now());
    }
}

fn limits(variable: impl Fn(&str) -> Option<String>) -> DownloadLimits {
    // Zero or less means that there is no limit.
    let limit = |name, default: i64| {
        let set = variable(name).and_then(|value| value.trim().parse().ok());
        u64::try_from(set.unwrap_or(default)).ok().filter(|&limit| limit > 0)
    };
    let seconds = |limit: u64| Duration::from_secs(limit.min(u32::MAX.into()));
    DownloadLimits {
        timeout: limit("DEBUGINFOD_TIMEOUT", DEFAULT_TIMEOUT_S).map(seconds),
        max_time: limit("DEBUGINFOD_MAXTIME", 0).map(seconds),
        max_size: limit("DEBUGINFOD_MAXSIZE", DEFAULT_MAX_SIZE).unwrap_or(u64::MAX),
    }
}

#[expect(deprecated, reason = "ring lacks post-quantum key exchange, but builds far faster")]
fn agent(limits: DownloadLimits) -> Agent {
    // These only end the thread of a download that has been given up.
    let patience = limits.timeout.or(limits.max_time).map(|limit| limit * 2);
    let trusted = rustls_native_certs::load_native_certs().certs;
    let tls = TlsConfig::builder()
        .root_certs(trusted.iter().map(|root| Certificate::from_der(root).to_owned()).into())
        .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()));
    Agent::config_builder()
        .user_agent(concat!("fsprof/", env!("CARGO_PKG_VERSION")))
        .tls_config(tls.build())
        .timeout_resolve(patience)
        .timeout_connect(patience)
        .timeout_recv_response(patience)
        .timeout_per_read(patience)
        .build()
        .into()
}

fn cache_directory(variable: impl Fn(&str) -> Option<String>) -> Option<PathBuf> {
    if let Some(chosen) = variable("DEBUGINFOD_CACHE_PATH") {
        return Some(chosen.into());
    }
    let caches = variable("XDG_CACHE_HOME").or_else(|| Some(variable("HOME")? + "/.cache"))?;
    let cache = Path::new(&caches).join("debuginfod_client");
    // Under `sudo -E` this is the user's, who could not clear away what root put there.
    let owner = cache.ancestors().find_map(|directory| directory.metadata().ok())?.uid();
    (owner == rustix::process::geteuid().as_raw()).then_some(cache)
}

fn verified(file: &File, id: &BuildId) -> Result<Elf> {
    let elf = Elf::map(file)?;
    ensure!(elf.build_id.as_ref() == Some(id), "it sent the file of another build");
    elf.object()?;
    Ok(elf)
}

fn keep(file: NamedTempFile, entry: &Path) -> io::Result<()> {
    entry.parent().map_or(Ok(()), fs::create_dir_all)?;
    file.persist(entry)?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_limits_mean_what_they_do_to_elfutils() {
        let all = |value: Option<&str>| limits(|_| value.map(Into::into));
        let seconds = |count| Some(Duration::from_secs(count));
        let default = DownloadLimits { timeout: seconds(90), max_time: None, max_size: 2 << 30 };
        assert_eq!([None, Some("soon")].map(all), [default; 2]);
        let none = DownloadLimits { timeout: None, max_time: None, max_size: u64::MAX };
        assert_eq!([Some("0"), Some("-1")].map(all), [none; 2]);
        assert_eq!(
            all(Some("7")),
            DownloadLimits { timeout: seconds(7), max_time: seconds(7), max_size: 7 }
        );
    }
}
