//! Accepting connections, and stopping without losing a request.

use std::fmt::Debug;
use std::net::{SocketAddr, ToSocketAddrs};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::GracefulShutdown;
use hyper_util::service::TowerToHyperService;
use neap::Scheduler;
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Runtime;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_io_timeout::TimeoutStream;

use crate::routes::{App, router};
use crate::{Config, Error};

/// How long to wait when the system has no descriptor left for a connection.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

/// A socket that is listening. Binding comes before the model, so that a bad address is found before a long load.
#[derive(Debug)]
pub struct Server {
    listener: std::net::TcpListener,
    address: SocketAddr,
    config: Config,
}

impl Server {
    /// Listens on `address`. One that isn't loopback needs a key, or [`Config::allow_unauthenticated`].
    pub fn bind(address: impl ToSocketAddrs + Debug, config: Config) -> Result<Self, Error> {
        config.check()?;
        let failed = |address: String| |cause| Error::Bind { address, cause };
        let candidates: Vec<_> = address.to_socket_addrs().map_err(failed(format!("{address:?}")))?.collect();
        if let Some(&exposed) = candidates.iter().find(|address| !is_loopback(address))
            && config.api_key.is_none()
            && !config.allow_unauthenticated
        {
            return Err(Error::Exposed(exposed));
        }
        let names: Vec<_> = candidates.iter().map(SocketAddr::to_string).collect();
        let listener = std::net::TcpListener::bind(&candidates[..]).map_err(failed(names.join(" or ")))?;
        listener.set_nonblocking(true)?;
        Ok(Self { address: listener.local_addr()?, listener, config })
    }

    /// The address, with the port that the system chose if 0 was asked for.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Serves until SIGTERM or Ctrl-C, then finishes the requests that it has accepted. A second signal cuts that
    /// short. `on_ready` and `on_stop` are called once signals are caught, and at the first one.
    pub fn run(self, scheduler: Scheduler, on_ready: impl FnOnce(), on_stop: impl FnOnce()) -> Result<(), Error> {
        let runtime = runtime()?;
        let outcome = runtime.block_on(async {
            let (mut first, mut second) = (Signals::new()?, Signals::new()?);
            on_ready();
            let stop = async {
                first.next().await;
                on_stop();
            };
            tokio::select! {
                outcome = self.serve(scheduler, stop) => outcome,
                () = async { second.next().await; second.next().await } => Ok(()),
            }
        });
        runtime.shutdown_background();
        outcome
    }

    /// Blocks, and serves until `stop` completes and the accepted requests are finished.
    pub fn run_until(self, scheduler: Scheduler, stop: impl Future<Output = ()>) -> Result<(), Error> {
        runtime()?.block_on(self.serve(scheduler, stop))
    }

    /// As [`run_until`](Self::run_until), on the caller's Tokio runtime.
    pub async fn serve(self, scheduler: Scheduler, stop: impl Future<Output = ()>) -> Result<(), Error> {
        let listener = TcpListener::from_std(self.listener)?;
        let app = Arc::new(App::new(scheduler, self.config, is_loopback(&self.address)));
        let (service, timeout) = (TowerToHyperService::new(router(app.clone())), app.config.client_timeout);
        let places = Arc::new(Semaphore::new(app.config.max_connections.min(Semaphore::MAX_PERMITS)));
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new()).header_read_timeout(timeout);
        let connections = GracefulShutdown::new();

        let mut drained = pin!(async {
            stop.await;
            app.health.drain();
            tokio::time::sleep(app.config.drain).await;
        });
        loop {
            let (socket, place) = tokio::select! {
                accepted = accept(&listener, &places) => accepted,
                () = &mut drained => break,
            };
            let mut socket = TimeoutStream::new(socket);
            socket.set_write_timeout(Some(timeout));
            let connection = connections.watch(http.serve_connection(TokioIo::new(Box::pin(socket)), service.clone()));
            tokio::spawn(async move {
                // A broken connection is its client's affair, and dropping it has cancelled its request.
                _ = connection.await;
                drop(place);
            });
        }
        drop(listener);
        connections.shutdown().await;
        Ok(())
    }
}

/// One thread: the cores are for the model.
fn runtime() -> std::io::Result<Runtime> {
    tokio::runtime::Builder::new_current_thread().enable_all().max_blocking_threads(4).build()
}

fn is_loopback(address: &SocketAddr) -> bool {
    address.ip().to_canonical().is_loopback()
}

async fn accept(listener: &TcpListener, places: &Arc<Semaphore>) -> (TcpStream, Option<OwnedSemaphorePermit>) {
    let place = places.clone().acquire_owned().await.ok();
    loop {
        if let Ok((socket, _)) = listener.accept().await {
            _ = socket.set_nodelay(true);
            return (socket, place);
        }
        tokio::time::sleep(ACCEPT_PAUSE).await;
    }
}

#[cfg(unix)]
struct Signals([tokio::signal::unix::Signal; 2]);

#[cfg(unix)]
impl Signals {
    fn new() -> std::io::Result<Self> {
        use tokio::signal::unix::{SignalKind, signal};
        Ok(Self([signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?]))
    }

    async fn next(&mut self) {
        let [terminate, interrupt] = &mut self.0;
        tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
    }
}

#[cfg(windows)]
struct Signals(tokio::signal::windows::CtrlC);

#[cfg(windows)]
impl Signals {
    fn new() -> std::io::Result<Self> {
        tokio::signal::windows::ctrl_c().map(Self)
    }

    async fn next(&mut self) {
        self.0.recv().await;
    }
}
