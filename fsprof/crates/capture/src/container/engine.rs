//! Asks Docker or Podman for the names of running containers, through the API that they share.

use std::io::{ErrorKind, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::mpsc;
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;

use super::id::ContainerId;

const USUAL_SOCKETS: [&str; 2] = ["/var/run/docker.sock", "/run/podman/podman.sock"];
const PATIENCE: Duration = Duration::from_secs(5);
const MAX_ANSWER_BYTES: usize = 32 << 20;
/// HTTP/1.0, so that the body comes in one piece and ends with the connection.
const REQUEST: &[u8] = b"GET /containers/json HTTP/1.0\r\nHost: localhost\r\n\r\n";

/// The address of an engine, as `DOCKER_HOST` spells it.
#[derive(Clone, Debug)]
pub struct Engine(String);

impl Engine {
    /// The one that `DOCKER_HOST` names, or else those whose usual socket exists.
    pub fn all() -> Vec<Self> {
        match env::var("DOCKER_HOST") {
            Ok(address) if !address.is_empty() => vec![Self(address)],
            _ => USUAL_SOCKETS
                .iter()
                .filter(|socket| Path::new(socket).exists())
                .map(|socket| Self(format!("unix://{socket}")))
                .collect(),
        }
    }

    pub fn names(&self) -> Result<Vec<(ContainerId, String)>> {
        // A socket's timeouts do not bound a name lookup, and they add up.
        let (sender, receiver) = mpsc::channel();
        let engine = self.clone();
        thread::Builder::new().spawn(move || sender.send(engine.ask()))?;
        let answer = receiver.recv_timeout(PATIENCE).context("no answer");
        answer
            .flatten()
            .and_then(|answer| parse_answer(&answer))
            .with_context(|| format!("cannot ask {} for container names", self.0))
    }

    /// Every step is bounded, so that the thread ends even when nobody waits for it any more.
    fn ask(&self) -> Result<Vec<u8>> {
        let deadline = Instant::now() + PATIENCE;
        match self.0.split_once("://") {
            Some(("unix", path)) => {
                let stream = connect_at_once(path)?;
                stream.set_read_timeout(Some(PATIENCE))?;
                exchange(stream, deadline)
            }
            Some(("tcp" | "http", host)) => {
                let mut stream = Err(ErrorKind::AddrNotAvailable.into());
                for address in host.trim_end_matches('/').to_socket_addrs()? {
                    stream = stream.or_else(|_| TcpStream::connect_timeout(&address, PATIENCE));
                }
                let stream = stream?;
                stream.set_read_timeout(Some(PATIENCE))?;
                exchange(stream, deadline)
            }
            _ => bail!("DOCKER_HOST must be unix://PATH or tcp://HOST:PORT, on this machine"),
        }
    }
}

/// A blocking `connect` waits for ever on an engine that has stopped accepting.
fn connect_at_once(path: &str) -> Result<UnixStream> {
    let connect = async { tokio::net::UnixStream::connect(path).await?.into_std() };
    let stream = crate::runtime::new()?.block_on(connect)?;
    stream.set_nonblocking(false)?;
    Ok(stream)
}

fn exchange(mut stream: impl Read + Write, deadline: Instant) -> Result<Vec<u8>> {
    stream.write_all(REQUEST)?;
    let (mut answer, mut piece) = (Vec::new(), [0; 8192]);
    loop {
        ensure!(Instant::now() < deadline, "the answer takes too long");
        ensure!(
            answer.len() < MAX_ANSWER_BYTES,
            "the answer is over {} MiB",
            MAX_ANSWER_BYTES >> 20
        );
        match stream.read(&mut piece) {
            Ok(0) => return Ok(answer),
            Ok(length) => answer.extend(&piece[..length]),
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) => return Err(error.into()),
        }
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Listed {
    id: String,
    names: Option<Vec<String>>,
}

impl Listed {
    /// Docker also lists the aliases of legacy links, as `/other/alias`.
    fn own_name(&self) -> Option<&str> {
        let names = self.names.iter().flatten();
        names.map(|name| name.trim_start_matches('/')).find(|name| !name.contains('/'))
    }
}

fn parse_answer(answer: &[u8]) -> Result<Vec<(ContainerId, String)>> {
    let mut headers = [httparse::EMPTY_HEADER; 64];
    let mut response = httparse::Response::new(&mut headers);
    let Ok(httparse::Status::Complete(body_start)) = response.parse(answer) else {
        bail!("the answer is not plain HTTP");
    };
    let status = response.code.unwrap_or_default();
    ensure!(status == 200, "the answer has status {status}");
    let listed: Vec<Listed> = serde_json::from_slice(&answer[body_start..])
        .context("the answer is not a list of containers")?;
    let named = |one: &Listed| Some((ContainerId::parse(&one.id)?, one.own_name()?.to_owned()));
    Ok(listed.iter().filter_map(named).collect())
}

#[cfg(test)]
mod tests {
    use std::os::unix::net::UnixListener;

    use super::*;

    #[test]
    fn lists_names_over_a_unix_socket() {
        let folder = tempfile::tempdir().unwrap();
        let socket = folder.path().join("engine.sock");
        let listener = UnixListener::bind(&socket).unwrap();
        let id = "e".repeat(64);
        let body = format!(r#"[{{"Id":"{id}","Names":["/app/db","/db"]}},{{"Id":"x"}}]"#);
        thread::spawn(move || {
            let (mut client, _) = listener.accept().unwrap();
            client.read_exact(&mut [0; REQUEST.len()]).unwrap();
            write!(client, "HTTP/1.0 200 OK\r\nServer: test\r\n\r\n{body}").unwrap();
        });
        let names = Engine(format!("unix://{}", socket.display())).names().unwrap();
        assert_eq!(names, [(ContainerId::parse(&id).unwrap(), "db".to_owned())]);
    }

    #[test]
    fn says_what_is_wrong_with_an_answer() {
        for (answer, complaint) in [
            (&b""[..], "the answer is not plain HTTP"),
            (b"\x15\x03\x01", "the answer is not plain HTTP"),
            (b"HTTP/1.0 403 Forbidden\r\n\r\n", "the answer has status 403"),
            (b"HTTP/1.0 200 OK\r\n\r\n<html>", "the answer is not a list of containers"),
        ] {
            assert_eq!(parse_answer(answer).unwrap_err().to_string(), complaint);
        }
    }

    #[test]
    fn an_answer_that_trickles_is_given_up() {
        let (stream, mut engine) = UnixStream::pair().unwrap();
        thread::spawn(move || {
            while engine.write_all(b" ").is_ok() {
                thread::sleep(Duration::from_millis(1));
            }
        });
        let error = exchange(stream, Instant::now() + Duration::from_millis(20)).unwrap_err();
        assert_eq!(error.to_string(), "the answer takes too long");
    }
}
