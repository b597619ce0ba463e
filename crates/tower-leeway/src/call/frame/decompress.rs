//! Unpacks a compressed request to a language model, so that it is read and rewritten like any other.
//!
//! It is then sent unpacked, since every provider takes that and few take each encoding.

use std::io::Read;

use http::HeaderMap;
use http::header::{AUTHORIZATION, CONTENT_ENCODING, CONTENT_LENGTH};

use super::Outgoing;
use super::shell::MAX_REPLAY_BYTES;
use crate::inspect::endpoint;
use crate::inspect::reading::is_encoded;

/// Past this size, a body may grow only so many times. Otherwise a queue of small
/// requests could take far more memory than any bound on what was received allows for.
const ALWAYS_ALLOWED_BYTES: usize = 1 << 20;
const MAX_GROWTH: usize = 50;

/// Unpacks the request in place. On an error, which is a sentence for the report, it is unchanged.
pub(crate) fn decompress(request: &mut Outgoing) -> Result<(), &'static str> {
    let headers = &request.head.headers;
    let Some((encoding, packed)) = headers.get(CONTENT_ENCODING).zip(request.body.as_ref()) else {
        return Ok(());
    };
    let encoding = encoding.as_bytes().trim_ascii().to_ascii_lowercase();
    if !endpoint::asks_a_model(&request.head) || !is_encoded(headers) {
        return Ok(());
    }
    if signs_body(headers) {
        return Err("Its body is compressed and signed, so it cannot be rewritten.");
    }
    let decoder = decoder(&encoding, packed).ok_or("Its body has an unsupported encoding.")?;
    let max_bytes =
        (packed.len().saturating_mul(MAX_GROWTH)).clamp(ALWAYS_ALLOWED_BYTES, MAX_REPLAY_BYTES);
    let mut body = Vec::new();
    (decoder.take(max_bytes as u64 + 1).read_to_end(&mut body))
        .map_err(|_| "Its body is not valid in the encoding that it states.")?;
    if body.len() > max_bytes {
        return Err("Its body unpacks to more than 32 MiB, or to over 50 times its size.");
    }
    let mut head = request.head.clone();
    head.headers.remove(CONTENT_ENCODING);
    head.headers.insert(CONTENT_LENGTH, body.len().into());
    *request = request.rewritten(head, Some(body.into()));
    Ok(())
}

/// Whether a header vouches for the body as it was sent.
fn signs_body(headers: &HeaderMap) -> bool {
    let scheme = headers.get(AUTHORIZATION).map(|value| value.as_bytes());
    scheme.is_some_and(|scheme| scheme.starts_with(b"AWS4-"))
        || ["content-digest", "content-md5", "digest"]
            .iter()
            .any(|name| headers.contains_key(*name))
}

#[cfg(feature = "decompression")]
fn decoder<'a>(encoding: &[u8], packed: &'a [u8]) -> Option<Box<dyn Read + 'a>> {
    const BUFFER_BYTES: usize = 8 << 10;
    Some(match encoding {
        b"gzip" | b"x-gzip" => Box::new(flate2::bufread::MultiGzDecoder::new(packed)),
        b"deflate" => Box::new(flate2::bufread::ZlibDecoder::new(packed)),
        b"br" => Box::new(brotli_decompressor::Decompressor::new(packed, BUFFER_BYTES)),
        b"zstd" => Box::new(zstd::Decoder::with_buffer(packed).ok()?),
        _ => return None,
    })
}

#[cfg(not(feature = "decompression"))]
fn decoder<'a>(_: &[u8], _: &'a [u8]) -> Option<Box<dyn Read + 'a>> {
    None
}
