//! The connections to one origin.

use std::sync::Arc;
use std::time::Duration;

use http::header::PROXY_AUTHORIZATION;
use http::{Request, Response, Uri, Version};
use http_body_util::BodyExt;
use hyper_util::client::legacy::Client;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use parking_lot::Mutex;

use super::ClientError;
use super::builder::ClientSettings;
use super::connector::{Connector, Protocol};
use crate::call::body::Body;

/// A pool has one HTTP/2 connection, where calls past the server's limit on streams would queue
/// unseen. RFC 9113 advises servers to allow at least this many.
const MAX_CALLS_PER_POOL: usize = 100;
/// How much of an HTTP/2 reply may arrive ahead of its reader.
const STREAM_WINDOW: u32 = 1 << 20;
/// hyper's default of 16 KiB would refuse replies that HTTP/1.1 carries.
const MAX_HEADER_BYTES: u32 = 256 << 10;
/// An HTTP/2 connection with open calls is pinged after this much silence, and has as long to answer.
const PING_TIME: Duration = Duration::from_secs(30);
const IDLE_TIME: Duration = Duration::from_secs(90);

/// Each open call holds a reference, so their count is the pool's load.
type Pool = Arc<Client<Connector, Body>>;

pub(super) struct Origin {
    connector: Connector,
    pools: Mutex<Vec<Pool>>,
}

impl Origin {
    pub(super) fn new(settings: &Arc<ClientSettings>, uri: &Uri, protocol: Protocol) -> Self {
        Self {
            connector: Connector::new(settings, uri, protocol),
            pools: Mutex::default(),
        }
    }

    pub(super) async fn send(
        &self,
        mut request: Request<Body>,
    ) -> Result<Response<Body>, ClientError> {
        if let Some(credentials) = self.connector.proxy_authorization() {
            (request.headers_mut()).insert(PROXY_AUTHORIZATION, credentials.clone());
        }
        let pool = self.pool_with_room();
        match pool.request(request).await {
            Ok(response) if response.version() == Version::HTTP_2 => {
                // The stream counts against the connection until its body ends.
                let holding_pool = move |error| {
                    let _held = &pool;
                    error
                };
                Ok(response.map(|body| Body::new(body.map_err(holding_pool))))
            }
            Ok(response) => Ok(response.map(Body::new)),
            Err(error) => {
                // A failure of the caller's own body says nothing of the other connections.
                let cause = std::error::Error::source(&error).and_then(|it| it.downcast_ref());
                if error.connect_info().is_some() && !cause.is_some_and(hyper::Error::is_user) {
                    self.discard_connections(&pool);
                }
                Err(ClientError::failed(error))
            }
        }
    }

    fn pool_with_room(&self) -> Pool {
        let mut pools = self.pools.lock();
        let has_room = |pool: &&Pool| Arc::strong_count(pool) <= MAX_CALLS_PER_POOL;
        if let Some(pool) = pools.iter().find(has_room) {
            return pool.clone();
        }
        let pool = Client::builder(TokioExecutor::new())
            .timer(TokioTimer::new())
            .pool_timer(TokioTimer::new())
            .pool_idle_timeout(IDLE_TIME)
            .http2_only(self.connector.protocol == Protocol::Http2)
            .http2_keep_alive_interval(PING_TIME)
            .http2_keep_alive_timeout(PING_TIME)
            .http2_max_header_list_size(MAX_HEADER_BYTES)
            .http2_initial_stream_window_size(STREAM_WINDOW)
            // With room for every stream's window, a slow reader holds up no other call.
            .http2_initial_connection_window_size(STREAM_WINDOW * MAX_CALLS_PER_POOL as u32)
            .build(self.connector.clone());
        let pool = Arc::new(pool);
        pools.push(pool.clone());
        pool
    }

    /// What has killed one connection, such as a restart or a firewall, has most likely killed the
    /// idle ones too. Later calls get new ones, and open calls carry on.
    fn discard_connections(&self, failed: &Pool) {
        let mut pools = self.pools.lock();
        // A failure in a pool that is already discarded says nothing of the new connections.
        if pools.iter().any(|pool| Arc::ptr_eq(pool, failed)) {
            pools.clear();
        }
    }
}
