//! Helpers that know nothing of calls or providers.

pub(crate) mod attachments;
pub(crate) mod clock;
pub(crate) mod digest;
pub(crate) mod hash;
pub(crate) mod table;
pub(crate) mod url;

pub(crate) type BoxFuture<'a, T> = std::pin::Pin<Box<dyn Future<Output = T> + Send + 'a>>;
