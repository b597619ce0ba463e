//! What an error of the inner service says about the request.

mod cause;

use std::any::Any;
use std::error::Error;
use std::io::{self, ErrorKind};
use std::sync::Arc;

use tower::BoxError;

#[cfg(feature = "client")]
use crate::inspect::client_error::ClientError;

/// The extension of a response that the client reached by following a redirect.
#[derive(Clone)]
#[cfg_attr(not(feature = "reqwest"), allow(dead_code))]
pub(crate) struct WasRedirected;
pub use cause::TransportCause;

pub(crate) type ConnectTest = Arc<dyn Fn(&dyn Any) -> bool + Send + Sync>;

pub(crate) fn connect_test<E: 'static>(
    test: impl Fn(&E) -> bool + Send + Sync + 'static,
) -> ConnectTest {
    Arc::new(move |error| error.downcast_ref().is_some_and(&test))
}

/// Whether the error shows that the request never left. In doubt it does not.
///
/// Layers put no bound on the inner error, so the known types are found by downcasting.
pub(crate) fn failed_to_connect(error: &dyn Any) -> bool {
    as_error(error).is_some_and(|error| chain(error).any(is_connect_error))
}

/// An error and its causes, outermost first.
pub(crate) fn chain<'a>(
    error: &'a (dyn Error + 'static),
) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    std::iter::successors(Some(error), |&error| {
        // The `source` of an I/O error skips the error that it wraps.
        match error.downcast_ref().and_then(io::Error::get_ref) {
            Some(wrapped) => Some(wrapped as _),
            None => error.source(),
        }
    })
}

/// Whether the client found the request invalid and never sent it, as for a URL's scheme.
#[cfg(any(feature = "client", feature = "reqwest"))]
pub(crate) fn is_invalid_request(error: &dyn Any) -> bool {
    let Some(error) = as_error(error) else {
        return false;
    };
    #[cfg(feature = "client")]
    if error.downcast_ref().is_some_and(ClientError::is_bad_url) {
        return true;
    }
    #[cfg(feature = "reqwest")]
    if error.downcast_ref().is_some_and(reqwest::Error::is_builder) {
        return true;
    }
    false
}

fn as_error(error: &dyn Any) -> Option<&(dyn Error + 'static)> {
    if let Some(boxed) = error.downcast_ref::<BoxError>() {
        return Some(&**boxed);
    }
    #[cfg(feature = "client")]
    if let Some(error) = error.downcast_ref::<ClientError>() {
        return Some(error);
    }
    #[cfg(feature = "hyper-util")]
    if let Some(error) = error.downcast_ref::<hyper_util::client::legacy::Error>() {
        return Some(error);
    }
    #[cfg(feature = "reqwest")]
    if let Some(error) = error.downcast_ref::<reqwest::Error>() {
        return Some(error);
    }
    #[cfg(feature = "reqwest-middleware")]
    match error.downcast_ref() {
        Some(reqwest_middleware::Error::Reqwest(error)) => return Some(error),
        Some(reqwest_middleware::Error::Middleware(error)) => return Some(&**error),
        None => {}
    }
    Some(error.downcast_ref::<io::Error>()?)
}

fn is_connect_error(error: &(dyn Error + 'static)) -> bool {
    #[cfg(feature = "client")]
    if let Some(error) = error.downcast_ref::<ClientError>() {
        return error.is_connect();
    }
    #[cfg(feature = "hyper-util")]
    if let Some(error) = error.downcast_ref::<hyper_util::client::legacy::Error>() {
        return error.is_connect();
    }
    #[cfg(feature = "reqwest")]
    if let Some(error) = error.downcast_ref::<reqwest::Error>() {
        return error.is_connect();
    }
    #[cfg(feature = "tonic")]
    if error.is::<tonic::ConnectError>() {
        return true;
    }
    // An unreachable host or network is also reported on a connection that was already open.
    let kind = error.downcast_ref::<io::Error>().map(io::Error::kind);
    kind == Some(ErrorKind::ConnectionRefused)
}

#[cfg(test)]
mod tests;
