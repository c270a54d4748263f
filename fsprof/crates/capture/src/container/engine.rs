//! Asks Docker or Podman for the names of running containers, through the API that they share.

use std::env;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::Deserialize;
use ureq::{Agent, Error};

use super::id::ContainerId;
use super::unix_socket;

const USUAL_SOCKETS: [&str; 2] = ["/var/run/docker.sock", "/run/podman/podman.sock"];
/// For a whole request, from the lookup of the host's name to the end of the answer.
const TIMEOUT: Duration = Duration::from_secs(5);
const MAX_ANSWER_BYTES: u64 = 32 << 20;

/// The address of an engine, as `DOCKER_HOST` spells it.
#[derive(Clone, Debug)]
pub(crate) struct Engine(String);

impl Engine {
    /// The one that `DOCKER_HOST` names, or else those whose usual socket exists.
    pub(crate) fn all() -> Vec<Self> {
        match env::var("DOCKER_HOST") {
            Ok(address) if !address.is_empty() => vec![Self(address)],
            _ => USUAL_SOCKETS
                .iter()
                .filter(|socket| Path::new(socket).exists())
                .map(|socket| Self(format!("unix://{socket}")))
                .collect(),
        }
    }

    pub(crate) fn names(&self) -> Result<Vec<(ContainerId, String)>> {
        self.list(TIMEOUT).with_context(|| format!("cannot ask {} for container names", self.0))
    }

    fn list(&self, timeout: Duration) -> Result<Vec<(ContainerId, String)>> {
        // Neither a proxy nor a redirect may take the request elsewhere.
        let config = Agent::config_builder().proxy(None).max_redirects(0);
        let config = config.http_status_as_error(false).timeout_global(Some(timeout)).build();
        let (agent, host) = match self.0.split_once("://") {
            Some(("unix", path)) => (unix_socket::agent(config, path.into()), "localhost"),
            Some(("tcp" | "http", host)) => (config.new_agent(), host.trim_end_matches('/')),
            _ => bail!("DOCKER_HOST must be unix://PATH or tcp://HOST:PORT, on this machine"),
        };
        let answer = agent.get(format!("http://{host}/containers/json")).call().map_err(explain)?;
        let status = answer.status().as_u16();
        ensure!(status == 200, "the answer has status {status}");
        let body = answer.into_body().into_with_config().limit(MAX_ANSWER_BYTES).read_to_vec();
        let listed: Vec<ListedContainer> = serde_json::from_slice(&body.map_err(explain)?)
            .context("the answer is not a list of containers")?;
        Ok(listed.iter().filter_map(ListedContainer::id_and_name).collect())
    }
}

fn explain(error: Error) -> anyhow::Error {
    match error {
        Error::Timeout(_) => anyhow!("the answer takes too long"),
        Error::BodyExceedsLimit(limit) => anyhow!("the answer is over {} MiB", limit >> 20),
        Error::Protocol(_) => anyhow!("the answer is not plain HTTP"),
        Error::Io(error) => error.into(),
        other => other.into(),
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct ListedContainer {
    id: String,
    names: Option<Vec<String>>,
}

impl ListedContainer {
    /// Docker also lists the aliases of legacy links, as `/other/alias`.
    fn id_and_name(&self) -> Option<(ContainerId, String)> {
        let mut names = self.names.iter().flatten().map(|name| name.trim_start_matches('/'));
        Some((ContainerId::parse(&self.id)?, names.find(|name| !name.contains('/'))?.to_owned()))
    }
}

#[cfg(test)]
mod tests {
    use std::io::{self, BufRead, BufReader, Read, Write};
    use std::net::TcpListener;
    use std::os::unix::net::{UnixListener, UnixStream};
    use std::thread;

    use super::*;

    const OK: &str = "HTTP/1.0 200 OK\r\n\r\n";

    fn read_request(client: impl Read) {
        let mut lines = BufReader::new(client).lines().map(Result::unwrap);
        assert_eq!(lines.next().unwrap(), "GET /containers/json HTTP/1.1");
        lines.find(String::is_empty);
    }

    /// Asks an engine on a Unix socket that answers as `answer` does.
    fn list(
        timeout: Duration,
        answer: impl FnOnce(UnixStream) -> io::Result<()> + Send + 'static,
    ) -> Result<Vec<(ContainerId, String)>> {
        let folder = tempfile::tempdir()?;
        let socket = folder.path().join("engine.sock");
        let listener = UnixListener::bind(&socket)?;
        thread::spawn(move || {
            let (client, _) = listener.accept()?;
            read_request(&client);
            answer(client)
        });
        Engine(format!("unix://{}", socket.display())).list(timeout)
    }

    #[test]
    fn lists_names_over_a_unix_socket_whole_or_in_chunks() {
        let id = "e".repeat(64);
        let body = format!(r#"[{{"Id":"{id}","Names":["/app/db","/db"]}},{{"Id":"x"}}]"#);
        let chunked = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n";
        for answer in
            [format!("{OK}{body}"), format!("{chunked}{:x}\r\n{body}\r\n0\r\n\r\n", body.len())]
        {
            let names = list(TIMEOUT, move |mut client| client.write_all(answer.as_bytes()));
            assert_eq!(names.unwrap(), [(ContainerId::parse(&id).unwrap(), "db".to_owned())]);
        }
    }

    #[test]
    fn lists_names_over_tcp() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let engine = Engine(format!("tcp://{}/", listener.local_addr().unwrap()));
        thread::spawn(move || {
            let (mut client, _) = listener.accept()?;
            read_request(&client);
            write!(client, r#"{OK}[{{"Id":"{}","Names":["/db"]}}]"#, "e".repeat(64))
        });
        assert_eq!(engine.names().unwrap()[0].1, "db");
    }

    #[test]
    fn says_what_is_wrong_with_an_answer() {
        for (answer, complaint) in [
            (&b""[..], "Peer disconnected"),
            (b"\x15\x03\x01", "the answer is not plain HTTP"),
            (b"HTTP/1.0 403 Forbidden\r\n\r\n", "the answer has status 403"),
            (b"HTTP/1.0 302 Found\r\nLocation: /other\r\n\r\n", "the answer has status 302"),
            (b"HTTP/1.0 200 OK\r\n\r\n<html>", "the answer is not a list of containers"),
        ] {
            let error = list(TIMEOUT, |mut client| client.write_all(answer)).unwrap_err();
            assert_eq!(error.to_string(), complaint);
        }
    }

    #[test]
    fn an_answer_that_trickles_or_never_comes_is_given_up() {
        let timeout = Duration::from_millis(20);
        let trickling = list(timeout, |mut client| {
            client.write_all(OK.as_bytes())?;
            loop {
                client.write_all(b" ")?;
                thread::sleep(Duration::from_millis(1));
            }
        });
        let silent = list(timeout, |mut client| client.read_exact(&mut [0]));
        for outcome in [trickling, silent] {
            assert_eq!(outcome.unwrap_err().to_string(), "the answer takes too long");
        }
    }

    #[test]
    fn an_endless_answer_is_given_up() {
        let endless = list(Duration::from_mins(1), |mut client| {
            io::copy(&mut OK.as_bytes().chain(io::repeat(b' ')), &mut client).map(drop)
        });
        assert_eq!(endless.unwrap_err().to_string(), "the answer is over 32 MiB");
    }
}
