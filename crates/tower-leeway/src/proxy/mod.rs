//! Call options and reports as HTTP headers, for a proxy that puts the stack before other programs.
//!
//! ```
//! use tower::{Layer, ServiceExt, service_fn};
//! use tower_leeway::{Body, LeewayLayer, proxy};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), tower::BoxError> {
//! # let client = service_fn(|_| async { Ok::<_, std::io::Error>(http::Response::new(Body::empty())) });
//! let service = LeewayLayer::default().answer_errors(true).layer(client);
//!
//! let incoming = http::Request::get("/v1/models").header("priority", "u=0").body(Body::empty())?;
//! let (mut head, body) = incoming.into_parts();
//! proxy::prepare_request(&mut head)?;
//! let mut response = service.oneshot(http::Request::from_parts(head, body)).await?;
//! proxy::prepare_response(&mut response);
//!
//! assert_eq!(response.headers()["x-leeway-source"], "upstream");
//! # Ok(()) }
//! ```

mod keep_alive;
mod options;
mod report;
mod secrets;

#[cfg(test)]
mod tests;

use http::header::{CONNECTION, CONTENT_LENGTH, TRANSFER_ENCODING};
use http::request::Parts;
use http::{HeaderMap, HeaderName, Response, Version};
use smallvec::SmallVec;

use crate::call::RUN_ID;
use crate::inspect::session;
pub use keep_alive::keep_alive;
pub use options::InvalidHeader;
pub use secrets::Secrets;

/// Turns a request that a server has received into one for the stack.
///
/// These headers become [`CallOptions`](crate::CallOptions), and are not sent on:
///
/// | Header | Value |
/// |---|---|
/// | `Priority` | `u=0` (urgent) to `u=7` (batch), as in RFC 9218 |
/// | `x-run-id` | the run's name. Without it an agent's session header names the run, and is sent on |
/// | `x-leeway-affinity` | a key that keeps a conversation on one provider |
/// | `x-leeway-deadline`, `x-leeway-max-wait` | a time of up to an hour, such as `30s` |
/// | `x-leeway-freshness` | `fresh`, `refresh`, `bypass`, or an age such as `5m` |
/// | `x-leeway-whole-replies` | `true` or `false`; see [`keep_alive`] |
///
/// Runs and affinity keys belong to the caller's credentials: two callers that pick the same name
/// do not meet. Hop-by-hop headers are dropped, as are those that name a host, and
/// `Accept-Encoding`, since the layers must be able to read the reply.
///
/// # Errors
///
/// If one of the headers in the table has a value that cannot be used.
pub fn prepare_request(head: &mut Parts) -> Result<(), InvalidHeader> {
    if let Some(options) = options::read(head)? {
        head.extensions.insert(options);
    }
    head.version = Version::HTTP_11;
    strip(&mut head.headers, is_taken_off);
    Ok(())
}

/// Whether [`prepare_request`] removes the header, whatever the request.
pub(crate) fn is_taken_off(name: &str) -> bool {
    is_for_this_hop(name)
        || matches!(
            name,
            "accept-encoding"
                | "expect"
                | "forwarded"
                | "host"
                | "priority"
                | "x-forwarded-host"
                | "x-original-url"
                | "x-rewrite-url"
                | "x-run-id"
        )
}

fn is_for_this_hop(name: &str) -> bool {
    is_hop_by_hop(name) || name.starts_with("x-leeway-")
}

/// Whether a request that a server has received names its run, by `x-run-id` or by an agent's session.
pub fn names_run(head: &Parts) -> bool {
    head.headers.get(RUN_ID).is_some_and(|id| !id.is_empty()) || session::id(head).is_some()
}

/// Turns the stack's response into one for a server to send, with its [`Report`](crate::Report)
/// in headers and no hop-by-hop ones.
///
/// | Header | Value |
/// |---|---|
/// | `x-leeway-source` | `upstream`, `cached`, `shared` or `local` |
/// | `x-leeway-provider` | whose answer this is |
/// | `x-leeway-attempts` | a structured list (RFC 9651), such as `"a";verdict=rate_limited;status=429;ms=12, "b";verdict=success;status=200;ms=340` |
/// | `x-leeway-reason`, `x-leeway-advice` | why the call was not served, and what to tell a model |
/// | `x-leeway-restriction` | why the call could not go to other providers |
///
/// In names and advice, `%` and all that is not printable ASCII are percent-encoded.
pub fn prepare_response<B>(response: &mut Response<B>) {
    *response.version_mut() = Version::HTTP_11;
    let mut headers = std::mem::take(response.headers_mut());
    // The provider's other addresses are not ours.
    strip(&mut headers, |name| {
        is_for_this_hop(name) || name == "alt-svc"
    });
    if let Some(report) = crate::call::report::Report::of(response) {
        report::write(report, &mut headers);
    }
    *response.headers_mut() = headers;
}

/// The headers in which SDKs send an API key, and so where a proxy should look for its callers' tokens.
pub const KEY_HEADERS: &[&str] = &crate::inspect::credentials::names::KEY_HEADERS;

/// Removes the headers that `is_unwanted` picks, and those that `Connection` lists.
fn strip(headers: &mut HeaderMap, is_unwanted: impl Fn(&str) -> bool) {
    let mut unwanted: SmallVec<[HeaderName; 8]> = (headers.keys())
        .filter(|name| is_unwanted(name.as_str()))
        .cloned()
        .collect();
    let listed = (headers.get_all(CONNECTION).iter())
        .flat_map(|value| value.as_bytes().split(|&byte| byte == b','))
        .filter(|name| !name.eq_ignore_ascii_case(b"keep-alive"))
        .filter_map(|name| HeaderName::from_bytes(name.trim_ascii()).ok());
    unwanted.extend(listed);
    // Beside chunked framing, a length was not what the body was read by.
    if unwanted.contains(&TRANSFER_ENCODING) {
        unwanted.push(CONTENT_LENGTH);
    }
    for name in unwanted {
        headers.remove(name);
    }
}

fn is_hop_by_hop(name: &str) -> bool {
    matches!(
        name,
        "connection"
            | "keep-alive"
            | "proxy-authenticate"
            | "proxy-authorization"
            | "proxy-connection"
            | "te"
            | "trailer"
            | "transfer-encoding"
            | "upgrade"
    )
}
