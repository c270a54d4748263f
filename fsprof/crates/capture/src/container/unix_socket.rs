//! Lets `ureq`, which knows only TCP, speak HTTP over a Unix socket.

use std::io::{self, ErrorKind, Read, Write};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use socket2::{Domain, SockAddr, Socket, Type};
use ureq::config::Config;
use ureq::http::Uri;
use ureq::unversioned::resolver::{ResolvedSocketAddrs, Resolver};
use ureq::unversioned::transport::{
    Buffers, ConnectionDetails, Connector, LazyBuffers, NextTimeout, Transport,
};
use ureq::{Agent, Error};

/// An agent that sends every request to the socket at `path`, whatever host its URL names.
pub(crate) fn agent(config: Config, path: PathBuf) -> Agent {
    Agent::with_parts(config, UnixConnector(path), NoResolver)
}

#[derive(Debug)]
struct NoResolver;

impl Resolver for NoResolver {
    fn resolve(&self, _: &Uri, _: &Config, _: NextTimeout) -> Result<ResolvedSocketAddrs, Error> {
        Ok(self.empty())
    }
}

#[derive(Debug)]
struct UnixConnector(PathBuf);

impl Connector for UnixConnector {
    type Out = UnixTransport;

    fn connect(&self, to: &ConnectionDetails, _: Option<()>) -> Result<Option<Self::Out>, Error> {
        let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
        // A blocking `connect` waits for ever on a server that has stopped accepting.
        socket.set_nonblocking(true)?;
        socket.connect(&SockAddr::unix(&self.0)?)?;
        socket.set_nonblocking(false)?;
        let buffers =
            LazyBuffers::new(to.config.input_buffer_size(), to.config.output_buffer_size());
        Ok(Some(UnixTransport { socket, buffers }))
    }
}

#[derive(Debug)]
struct UnixTransport {
    socket: Socket,
    buffers: LazyBuffers,
}

impl Transport for UnixTransport {
    fn buffers(&mut self) -> &mut dyn Buffers {
        &mut self.buffers
    }

    fn transmit_output(&mut self, amount: usize, timeout: NextTimeout) -> Result<(), Error> {
        within(timeout, |left| {
            self.socket.set_write_timeout(Some(left))?;
            self.socket.write_all(&self.buffers.output()[..amount])
        })
    }

    fn await_input(&mut self, timeout: NextTimeout) -> Result<bool, Error> {
        let amount = within(timeout, |left| {
            self.socket.set_read_timeout(Some(left))?;
            self.socket.read(self.buffers.input_append_buf())
        })?;
        self.buffers.input_appended(amount);
        Ok(amount > 0)
    }

    /// Keeps the connection from being used twice.
    fn is_open(&mut self) -> bool {
        false
    }
}

/// Gives `call` the time that is left, and again after a signal.
fn within<T>(
    timeout: NextTimeout,
    mut call: impl FnMut(Duration) -> io::Result<T>,
) -> Result<T, Error> {
    let start = Instant::now();
    // A socket counts in microseconds, and takes 0 for no limit.
    let left =
        || Some(timeout.after.saturating_sub(start.elapsed())).filter(|it| it.as_micros() > 0);
    while let Some(left) = left() {
        match call(left) {
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) if error.kind() == ErrorKind::WouldBlock => break,
            outcome => return Ok(outcome?),
        }
    }
    Err(Error::Timeout(timeout.reason))
}
