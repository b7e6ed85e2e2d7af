//! The port for Prometheus and for health checks: a few plain threads, each of which answers one request at a time.

mod page;
mod probes;

use std::io::{self, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use self::probes::{PROBES, Probe};
use super::{StartError, clock};
use crate::config::Config;
use crate::shard::Shared;

const THREADS: usize = 4;
const MAX_REQUEST: usize = 8192;
const MAX_HEADERS: usize = 64;
/// For the whole of a request and its response.
const TIME_LIMIT: Duration = Duration::from_secs(3);

/// `None` unless `metrics-port` is set.
pub fn listen(config: &Config) -> Result<Option<(TcpListener, SocketAddr)>, StartError> {
    let address = SocketAddr::new(config.monitoring.metrics_ip(), config.monitoring.metrics_port);
    let listener =
        (address.port() != 0).then(|| TcpListener::bind(address)).transpose().map_err(|error| {
            format!("cannot serve metrics on {address}: {error}; check metrics-bind and metrics-port")
        })?;
    Ok(listener.map(|listener| (listener, address)))
}

pub fn serve(config: &Config, shared: &Arc<Shared>) -> Result<(), StartError> {
    let Some((listener, address)) = listen(config)? else { return Ok(()) };
    let (listener, failed) = (Arc::new(listener), |error| format!("cannot serve metrics: {error}"));
    for _ in 0..THREADS {
        let (listener, shared) = (listener.clone(), shared.clone());
        let accept_forever = move || {
            for stream in listener.incoming() {
                match stream {
                    // A peer that is slow or gone is simply let go.
                    Ok(stream) => drop(answer(stream, &shared)),
                    Err(_) => thread::sleep(Duration::from_millis(20)),
                }
            }
        };
        thread::Builder::new().name("metrics".into()).spawn(accept_forever).map_err(failed)?;
    }
    tracing::info!("Serving metrics on http://{address}/metrics");
    Ok(())
}

fn time_left(deadline: Instant) -> io::Result<Option<Duration>> {
    deadline.checked_duration_since(Instant::now()).map(Some).ok_or(ErrorKind::TimedOut.into())
}

enum Request {
    Metrics,
    /// With whether a body is wanted.
    Probe(Probe, bool),
    /// With the status.
    Refused(&'static str),
}

/// HAProxy checks with `OPTIONS` unless it is told otherwise.
fn route(method: &str, path: &str) -> Request {
    match (method, path, PROBES.iter().find(|(known, _)| *known == path)) {
        ("GET", "/metrics", _) => Request::Metrics,
        ("GET" | "HEAD" | "OPTIONS", _, Some(&(_, probe))) => Request::Probe(probe, method != "HEAD"),
        (_, "/metrics", _) | (_, _, Some(_)) => Request::Refused("405 Method Not Allowed"),
        _ => Request::Refused("404 Not Found"),
    }
}

fn read_request(stream: &mut TcpStream, deadline: Instant) -> io::Result<Request> {
    let (mut bytes, mut len) = ([0; MAX_REQUEST], 0);
    while len < MAX_REQUEST {
        stream.set_read_timeout(time_left(deadline)?)?;
        match stream.read(&mut bytes[len..])? {
            0 => return Err(ErrorKind::UnexpectedEof.into()),
            more => len += more,
        }
        let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
        let mut request = httparse::Request::new(&mut headers);
        return Ok(
            match (request.parse(&bytes[..len]), request.path.and_then(|path| path.split('?').next())) {
                (Ok(httparse::Status::Partial), _) => continue,
                (Err(_), _) => Request::Refused("400 Bad Request"),
                (_, path) => route(request.method.unwrap_or_default(), path.unwrap_or_default()),
            },
        );
    }
    Ok(Request::Refused("431 Request Header Fields Too Large"))
}

fn answer(mut stream: TcpStream, shared: &Shared) -> io::Result<()> {
    let deadline = Instant::now() + TIME_LIMIT;
    let (status, body) = match read_request(&mut stream, deadline)? {
        Request::Refused(status) => (status, "GET /metrics, /primary, /replica, /ready or /health.\n".into()),
        Request::Metrics => ("200 OK", page::render(shared, clock::moment())),
        Request::Probe(probe, has_body) => {
            let holds = shared.latest_server().is_some_and(|server| probe(&server, clock::moment()));
            let (status, body) =
                if holds { ("200 OK", "yes\n") } else { ("503 Service Unavailable", "no\n") };
            (status, if has_body { body.into() } else { String::new() })
        }
    };
    let response = format!(
        "HTTP/1.1 {status}\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\nContent-Length: {}\r\n\
         Allow: GET\r\nConnection: close\r\n\r\n{body}",
        body.len()
    );
    let mut rest = response.as_bytes();
    while !rest.is_empty() {
        stream.set_write_timeout(time_left(deadline)?)?;
        rest = &rest[stream.write(rest)?..];
    }
    Ok(())
}
