//! The debuginfod client, against servers on loopback that behave and that do not.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::mpsc::{self, Receiver};
use std::{fs, thread};

use anyhow::{Context, Result};
use fsprof_binary::image::{DebugInfo, Debuginfod, ElfImage};
use fsprof_tests::need;

use super::sample::Sample;

struct Server {
    url: String,
    requests: Receiver<String>,
}

impl Server {
    fn start(answer: impl Fn(&TcpStream) -> io::Result<()> + Send + 'static) -> Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let url = format!("http://{}", listener.local_addr()?);
        let (log, requests) = mpsc::channel();
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let lines = BufReader::new(&stream).lines().map_while(Result::ok);
                let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
                // The test may be over, or its client gone.
                let _ = (log.send(head.into_iter().next().unwrap_or_default()), answer(&stream));
            }
        });
        Ok(Self { url, requests })
    }

    fn sending(status: u16, body: Vec<u8>) -> Result<Self> {
        Self::start(move |mut stream| {
            let length = body.len();
            write!(
                stream,
                "HTTP/1.1 {status} X\r\nConnection: close\r\nContent-Length: {length}\r\n\r\n"
            )?;
            stream.write_all(&body)
        })
    }
}

/// A stripped sample, and the debug file that it has lost.
fn stripped() -> Result<(Sample, Vec<u8>)> {
    let sample = Sample::build("gcc -g")?;
    sample.shell("detach $ROOT/detached")?;
    let debug_file = fs::read(sample.path("/detached"))?;
    Ok((sample, debug_file))
}

fn client(sample: &Sample, urls: &str) -> Result<&'static Debuginfod> {
    let cache = sample.path("/cache").display().to_string();
    let client = Debuginfod::new(|name| match name {
        "DEBUGINFOD_URLS" => Some(urls.to_owned()),
        "DEBUGINFOD_CACHE_PATH" => Some(cache.clone()),
        "DEBUGINFOD_MAXSIZE" => Some("100000".to_owned()),
        "DEBUGINFOD_TIMEOUT" => Some("3".to_owned()),
        _ => None,
    });
    Ok(Box::leak(Box::new(client.context("no servers")?)))
}

fn image(sample: &Sample, client: &'static Debuginfod) -> Result<ElfImage> {
    Ok(sample.image()?.served_by(client))
}

#[test]
fn servers_are_asked_in_turn_and_then_the_cache_answers() -> Result<()> {
    let (sample, debug_file) = need!(stripped());
    let (lacking, having) = (Server::sending(404, vec![])?, Server::sending(200, debug_file)?);
    let urls = format!("ima:ignore {} {}/", lacking.url, having.url);
    for run in ["downloaded", "cached"] {
        sample.assert_named(image(&sample, client(&sample, &urls)?)?, run);
    }
    let id = sample.build_id().context("no build id")?;
    for server in [lacking, having] {
        let requests: Vec<_> = server.requests.try_iter().collect();
        assert_eq!(requests, [format!("GET /buildid/{id}/debuginfo HTTP/1.1")]);
    }
    Ok(())
}

#[test]
fn a_bad_answer_is_explained_and_not_kept() -> Result<()> {
    let (sample, debug_file) = need!(stripped());
    let endless = Server::start(|mut stream| {
        stream.write_all(b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n")?;
        io::copy(&mut io::repeat(0), &mut stream).map(drop)
    })?;
    for (server, cause) in [
        (Server::sending(404, vec![])?, "no server has it"),
        (Server::sending(503, vec![])?, "503"),
        (Server::sending(200, b"<html>".to_vec())?, "not an ELF file"),
        (Server::sending(200, fs::read("/bin/true")?)?, "another build"),
        (Server::sending(200, debug_file[..2000].to_vec())?, "cut off"),
        (Server::sending(200, vec![0; 100_001])?, "DEBUGINFOD_MAXSIZE"),
        (endless, "DEBUGINFOD_MAXSIZE"),
    ] {
        sample.assert_lost(image(&sample, client(&sample, &server.url)?)?, cause);
        assert_eq!(fs::read_dir(sample.path("/cache")).into_iter().flatten().count(), 0, "{cause}");
    }
    Ok(())
}

#[test]
fn an_error_with_one_file_does_not_cost_the_others() -> Result<()> {
    let (sample, _) = need!(stripped());
    let failing = Server::sending(500, vec![])?;
    let client = client(&sample, &failing.url)?;
    for _ in 0..2 {
        sample.assert_lost(image(&sample, client)?, "status 500");
    }
    assert_eq!(failing.requests.try_iter().count(), 2);
    Ok(())
}

#[test]
fn a_silent_server_is_waited_for_once_and_its_password_stays_secret() -> Result<()> {
    let (sample, _) = need!(stripped());
    let silent = Server::start(|mut stream| io::copy(&mut stream, &mut io::sink()).map(drop))?;
    let client = client(&sample, &silent.url.replace("//", "//user:secret@"))?;
    for cause in ["DEBUGINFOD_TIMEOUT", "an earlier request failed"] {
        let image = image(&sample, client)?;
        assert!(image.dwarf().is_err_and(|note| !note.contains("secret")));
        sample.assert_lost(image, cause);
    }
    assert_eq!(silent.requests.try_iter().count(), 1);
    Ok(())
}
