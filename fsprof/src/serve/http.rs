//! The HTTP server. It has a thread of its own, so that it still answers when sampling is stuck,
//! and so that no client can hold sampling up.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::future::ready;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{net, thread};

use anyhow::Result;
use bytes::Bytes;
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::header::{self, HeaderValue};
use hyper::http::uri::Authority;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use super::peer::{Connection, SocketTable};

const MAX_CLIENTS: usize = 64;
const MAX_HEADER_BYTES: usize = 16 << 10;
const TIME_TO_ASK: Duration = Duration::from_secs(10);
const TIME_TO_LEAVE: Duration = Duration::from_mins(1);
const TIME_WHEN_CROWDED: Duration = Duration::from_secs(1);
const PAUSE_AFTER_REFUSAL: Duration = Duration::from_millis(50);

pub(crate) struct Route {
    pub(crate) status: StatusCode,
    pub(crate) content_type: &'static str,
    pub(crate) body: Bytes,
}

impl Route {
    pub(crate) fn of(content_type: &'static str, body: Bytes) -> Self {
        Self { status: StatusCode::OK, content_type, body }
    }

    pub(crate) fn text(status: StatusCode, text: &str) -> Self {
        Self { status, content_type: "text/plain; charset=utf-8", body: format!("{text}\n").into() }
    }

    fn into_response(self) -> Response<Full<Bytes>> {
        let mut response = Response::new(Full::new(self.body));
        *response.status_mut() = self.status;
        response.headers_mut().extend(
            [
                (header::CONTENT_TYPE, self.content_type),
                (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
                (header::ALLOW, "GET, HEAD"),
            ]
            .map(|(name, value)| (name, HeaderValue::from_static(value))),
        );
        response
    }
}

/// Gives the page for a path, and for the uid of the client if that is known.
type Pages = dyn Fn(&str, Option<u32>) -> Route + Send + Sync;

struct Endpoint {
    pages: Box<Pages>,
    sockets: SocketTable,
    is_on_network: bool,
}

impl Endpoint {
    fn page(&self, request: &Request<Incoming>, connection: Option<Connection>) -> Route {
        let is_direct = request.headers().get_all(header::HOST).into_iter().all(is_safe_host);
        match *request.method() {
            _ if !self.is_on_network && !is_direct => Route::text(
                StatusCode::FORBIDDEN,
                "fsprof listens on the loopback: ask for it as localhost or by IP address",
            ),
            Method::GET | Method::HEAD => {
                // A web page must not borrow the rights of the user whose browser shows it.
                let user = connection.filter(|_| is_direct).and_then(|it| self.sockets.user_of(it));
                (self.pages)(request.uri().path(), user)
            }
            _ => Route::text(StatusCode::METHOD_NOT_ALLOWED, "only GET and HEAD are served"),
        }
    }
}

pub(crate) fn is_on_network(listener: net::SocketAddr) -> bool {
    !listener.ip().to_canonical().is_loopback()
}

/// Answers each request with its page, until the process ends.
pub(crate) fn spawn(listener: net::TcpListener, pages: Box<Pages>) -> Result<()> {
    let runtime = crate::runtime::new()?;
    let address = listener.local_addr()?;
    let site = Endpoint {
        pages,
        sockets: SocketTable::open(address),
        is_on_network: is_on_network(address),
    };
    listener.set_nonblocking(true)?;
    let listener = {
        let _entered = runtime.enter();
        TcpListener::from_std(listener)?
    };
    let serve = move || runtime.block_on(accept_clients(listener, Arc::new(site)));
    thread::Builder::new().name("http".into()).spawn(serve)?;
    Ok(())
}

async fn accept_clients(listener: TcpListener, site: Arc<Endpoint>) {
    let mut clients: VecDeque<(Instant, JoinHandle<()>)> = VecDeque::new();
    let capacity = client_capacity();
    loop {
        let accepted = listener.accept().await;
        clients.retain(|(_, client)| !client.is_finished());
        // The oldest makes way, or idle connections could lock the scraper out.
        let must_go = match accepted {
            Ok(_) => clients.len() >= capacity,
            // With no descriptor left, this fails even if nobody else is waiting.
            Err(_) => clients.front().is_some_and(|(came, _)| came.elapsed() > TIME_WHEN_CROWDED),
        };
        if must_go && let Some((_, oldest)) = clients.pop_front() {
            oldest.abort();
            _ = oldest.await;
        }
        match accepted {
            Ok((stream, address)) => {
                let client = tokio::spawn(answer(stream, address, site.clone()));
                clients.push_back((Instant::now(), client));
            }
            Err(_) => sleep(PAUSE_AFTER_REFUSAL).await,
        }
    }
}

/// Clients may not take the descriptors that sampling needs.
fn client_capacity() -> usize {
    let descriptors = rustix::process::getrlimit(rustix::process::Resource::Nofile).current;
    let share = descriptors.and_then(|limit| usize::try_from(limit / 8).ok());
    share.unwrap_or(MAX_CLIENTS).min(MAX_CLIENTS)
}

/// A web page can point a name of its own at the loopback, and then read what is served there.
fn is_safe_host(host: &HeaderValue) -> bool {
    Authority::try_from(host.as_bytes()).is_ok_and(|authority| {
        let host = authority.host().trim_matches(['[', ']']);
        host.eq_ignore_ascii_case("localhost") || host.parse::<net::IpAddr>().is_ok()
    })
}

async fn answer(stream: TcpStream, client: net::SocketAddr, site: Arc<Endpoint>) {
    let ends = stream.local_addr().ok().map(|server| Connection::new(client, server));
    let service =
        service_fn(|request| ready(Ok::<_, Infallible>(site.page(&request, ends).into_response())));
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(TIME_TO_ASK)
        .max_buf_size(MAX_HEADER_BYTES)
        .half_close(true)
        .keep_alive(false)
        .serve_connection(TokioIo::new(stream), service);
    // Whatever goes wrong is the client's doing, and logging it would let a client fill the log.
    _ = timeout(TIME_TO_LEAVE, connection).await;
}
