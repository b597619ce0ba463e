//! Accepts connections within a bound, and drains them when told to stop.

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::{GracefulShutdown, Watcher};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tokio_io_timeout::TimeoutStream;
use tower::BoxError;
use tower_leeway::config::Server;

use crate::gateway::Gateway;
use crate::intake::discard;
use crate::rejection::Rejection;
use crate::workers::Workers;

/// The system lowers this to its own maximum.
const BACKLOG: u32 = 65_535;
/// Bounds a request's head, and each connection's buffers.
const BUFFER_BYTES: usize = 128 << 10;
/// How many connections past the limit are told so at once, and for how long. Others are closed.
const MAX_TURNED_AWAY: usize = 64;
const TURN_AWAY_TIME: Duration = Duration::from_secs(2);
/// Open files that are not a caller's connection or its upstream one.
const SPARE_FILES: u64 = 2 * MAX_TURNED_AWAY as u64;
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

pub(crate) async fn serve(
    gateway: Gateway,
    workers: &Workers,
    settings: &Server,
) -> io::Result<()> {
    let mut stop = Stop::new()?;
    let max_connections = affordable_connections(settings.max_connections)?;
    let listener = bind(settings.listen).map_err(|error| {
        io::Error::new(
            error.kind(),
            format!("cannot listen on {}: {error}", settings.listen),
        )
    })?;
    tracing::info!("listening on http://{}", listener.local_addr()?);

    // It lives as long as the process, and a plain reference costs each request nothing.
    let gateway: &'static Gateway = Box::leak(Box::new(gateway));
    let patience = settings.client_timeout;
    let places = Arc::new(Semaphore::new(max_connections));
    let doorstep = Arc::new(Semaphore::new(MAX_TURNED_AWAY));
    let connections = GracefulShutdown::new();
    loop {
        let stream = tokio::select! {
            stream = accept(&listener) => stream,
            () = stop.signal() => break,
        };
        let Ok(place) = places.clone().try_acquire_owned() else {
            turn_away(stream, &doorstep);
            continue;
        };
        let worker = workers.least_busy();
        let (number, stream, watcher) = (worker.number, stream.into_std(), connections.watcher());
        worker.spawn(async move {
            if let Err(error) = converse(gateway, number, stream, patience, watcher).await {
                tracing::debug!(%error, "connection ended early");
            }
            drop(place);
        });
    }

    drop(listener);
    tracing::info!(
        connections = connections.count(),
        "stopping once open calls have ended"
    );
    tokio::select! {
        () = connections.shutdown() => Ok(()),
        _ = timeout(settings.drain_timeout, stop.signal()) => {
            Err(io::Error::other("stopped with calls still open"))
        }
    }
}

/// Serves one connection, on the thread of the worker with this number.
async fn converse(
    gateway: &'static Gateway,
    worker: usize,
    stream: io::Result<std::net::TcpStream>,
    patience: Duration,
    watcher: Watcher,
) -> Result<(), BoxError> {
    // A client that stops reading would otherwise hold its stream's permits for ever.
    let mut stream = Box::pin(TimeoutStream::new(TcpStream::from_std(stream?)?));
    stream.as_mut().set_write_timeout_pinned(Some(patience));
    // Boxed, or the connection would keep room for it all through a stream.
    let service = service_fn(move |request| {
        Box::pin(gateway.answer(request, worker)).map(Ok::<_, Infallible>)
    });
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(patience)
        .max_buf_size(BUFFER_BYTES)
        .serve_connection(TokioIo::new(stream), service);
    Ok(watcher.watch(connection).await?)
}

/// Raises the limit on open files to fit `wanted`, and says how many connections do fit.
fn affordable_connections(wanted: usize) -> io::Result<usize> {
    let needed = (wanted as u64)
        .saturating_mul(2)
        .saturating_add(SPARE_FILES);
    let files = rlimit::increase_nofile_limit(needed)?;
    let affordable = usize::try_from(files.saturating_sub(SPARE_FILES) / 2).unwrap_or(usize::MAX);
    if affordable < wanted {
        tracing::info!("the limit on open files allows {affordable} connections at once");
    }
    Ok(wanted.min(affordable).min(Semaphore::MAX_PERMITS))
}

fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = match address {
        SocketAddr::V4(_) => TcpSocket::new_v4(),
        SocketAddr::V6(_) => TcpSocket::new_v6(),
    }?;
    // On Windows this would let another program take the port over.
    socket.set_reuseaddr(cfg!(unix))?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

async fn accept(listener: &TcpListener) -> TcpStream {
    loop {
        match listener.accept().await {
            Ok((stream, _)) if stream.set_nodelay(true).is_ok() => return stream,
            Ok(_) => {}
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection");
                sleep(ACCEPT_PAUSE).await;
            }
        }
    }
}

fn turn_away(stream: TcpStream, doorstep: &Arc<Semaphore>) {
    let Ok(place) = doorstep.clone().try_acquire_owned() else {
        return;
    };
    let refuse = service_fn(|request: http::Request<_>| async {
        discard(request.into_body());
        let rejection = Rejection::overloaded(
            "This call did not run because the gateway has too many connections. Try again \
             shortly, with fewer calls at once.",
        );
        Ok::<_, Infallible>(rejection.into_response())
    });
    let connection = http1::Builder::new()
        .keep_alive(false)
        .serve_connection(TokioIo::new(stream), refuse);
    tokio::spawn(async move {
        let _ = timeout(TURN_AWAY_TIME, connection).await;
        drop(place);
    });
}

/// SIGTERM or Ctrl-C.
struct Stop {
    #[cfg(unix)]
    signals: (tokio::signal::unix::Signal, tokio::signal::unix::Signal),
    #[cfg(windows)]
    signals: (
        tokio::signal::windows::CtrlC,
        tokio::signal::windows::CtrlBreak,
    ),
}

impl Stop {
    #[cfg(unix)]
    fn new() -> io::Result<Self> {
        use tokio::signal::unix::{SignalKind, signal};
        let signals = (
            signal(SignalKind::terminate())?,
            signal(SignalKind::interrupt())?,
        );
        Ok(Self { signals })
    }

    #[cfg(windows)]
    fn new() -> io::Result<Self> {
        use tokio::signal::windows::{ctrl_break, ctrl_c};
        let signals = (ctrl_c()?, ctrl_break()?);
        Ok(Self { signals })
    }

    async fn signal(&mut self) {
        let (one, other) = &mut self.signals;
        tokio::select! {
            _ = one.recv() => {}
            _ = other.recv() => {}
        }
    }
}
