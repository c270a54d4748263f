//! A running `fsprof serve`, and just enough HTTP to talk to it and to Prometheus.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::process::Command;

use anyhow::{Context, Result};

use crate::{Launch, Process, wait_until};

pub struct Agent {
    pub process: Process,
    pub address: SocketAddr,
}

impl Agent {
    /// Starts `serve`, a command that lacks only `--listen`, on a free port of the loopback.
    pub fn start(serve: &mut Command) -> Result<Self> {
        let mut process = serve.args(["--listen", "127.0.0.1:0"]).start()?;
        let line = process.wait_for("http://")?;
        let address = line.split("http://").nth(1).and_then(|url| url.split('/').next());
        Ok(Self { address: address.context("no address")?.parse()?, process })
    }

    pub fn get(&self, path: &str) -> Result<Answer> {
        http_get(self.address, path)
    }

    pub fn metrics(&self) -> Result<Metrics> {
        Metrics::parse(&self.get("/metrics")?.body)
    }

    /// The metrics after this many more windows. The first of them has begun already.
    pub fn metrics_after(&self, windows: u32) -> Result<Metrics> {
        let ended = |metrics: &Metrics| metrics.sum("fsprof_windows_total", &[]);
        let goal = ended(&self.metrics()?) + f64::from(windows);
        self.metrics_with("windows to end", |metrics| ended(metrics) >= goal)
    }

    /// Scrapes until the metrics pass a test. `what` completes "gave up waiting for".
    pub fn metrics_with(&self, what: &str, test: impl Fn(&Metrics) -> bool) -> Result<Metrics> {
        wait_until(what, || Ok(Some(self.metrics()?).filter(&test)))
    }
}

#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    pub body: String,
}

pub fn http_get(address: SocketAddr, path: &str) -> Result<Answer> {
    let mut stream = TcpStream::connect(address)?;
    stream.write_all(format!("GET {path} HTTP/1.0\r\nHost: {address}\r\n\r\n").as_bytes())?;
    let mut answer = String::new();
    stream.read_to_string(&mut answer)?;
    let (head, body) = answer.split_once("\r\n\r\n").context("the answer is not HTTP")?;
    let status = head.split(' ').nth(1).context("the answer has no status")?.parse()?;
    Ok(Answer { status, body: body.to_owned() })
}

/// Each series, spelled `name{labels}`, with its value.
#[derive(Debug)]
pub struct Metrics(BTreeMap<String, f64>);

impl Metrics {
    pub fn parse(text: &str) -> Result<Self> {
        let samples = text.lines().filter(|line| !line.starts_with('#')).map(|line| {
            let (series, value) = line.rsplit_once(' ').context("a series has no value")?;
            Ok((series.to_owned(), value.parse()?))
        });
        samples.collect::<Result<_>>().map(Self)
    }

    /// The values of the series of this name that have all these labels, such as `type="a"`.
    pub fn values(&self, name: &str, labels: &[&str]) -> Vec<f64> {
        let matches = |series: &str| {
            series.split('{').next() == Some(name) && labels.iter().all(|l| series.contains(l))
        };
        self.0.iter().filter(|(series, _)| matches(series)).map(|(_, &value)| value).collect()
    }

    pub fn sum(&self, name: &str, labels: &[&str]) -> f64 {
        self.values(name, labels).iter().sum()
    }
}
