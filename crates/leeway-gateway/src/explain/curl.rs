//! Responses as `curl -i` prints them. That is not a wire format: HTTP/2 gets a status line, chunks
//! are already joined, and earlier responses come first without their bodies.

use http::{
    HeaderMap, HeaderName, HeaderValue, Response, StatusCode,
    header::{CONTENT_LENGTH, CONTENT_TYPE},
};

const MAX_HEADERS: usize = 10_000;

/// The final response. Errors give a line's number and never its text, which may hold a secret.
pub(super) fn parse(input: &[u8]) -> Result<Response<&[u8]>, String> {
    let input = input.strip_prefix("\u{feff}".as_bytes()).unwrap_or(input);
    if input.trim_ascii().is_empty() {
        return Err("the input is empty; try `curl -si URL | leeway explain`".into());
    }
    let mut lines = Lines {
        rest: input,
        number: 0,
    };
    loop {
        let first = lines.find(|line| !line.trim_ascii().is_empty());
        let status = first.and_then(status_of).ok_or_else(|| {
            format!(
                "line {} is not a status line such as `HTTP/1.1 200 OK`; curl prints one with -i",
                lines.number
            )
        })?;
        let headers = read_headers(&mut lines)?;
        // A proxy's answer to CONNECT is a 2xx with no body. A real body may quote a status line.
        let has_body = status.is_success()
            && headers.contains_key(CONTENT_TYPE)
            && headers
                .get(CONTENT_LENGTH)
                .is_none_or(|length| length != "0");
        if !has_body && status_of(lines.rest).is_some() {
            continue;
        }
        if status.is_informational() && status != StatusCode::SWITCHING_PROTOCOLS {
            return Err(format!("no final response follows the interim {status}"));
        }
        let mut response = Response::new(lines.rest);
        *response.status_mut() = status;
        *response.headers_mut() = headers;
        return Ok(response);
    }
}

fn status_of(line: &[u8]) -> Option<StatusCode> {
    let after_name = line.trim_ascii_start().strip_prefix(b"HTTP/")?;
    let mut words = after_name
        .split(u8::is_ascii_whitespace)
        .filter(|word| !word.is_empty());
    words
        .next()?
        .first()
        .filter(|version| version.is_ascii_digit())?;
    StatusCode::from_bytes(words.next()?).ok()
}

fn read_headers(lines: &mut Lines<'_>) -> Result<HeaderMap, String> {
    let mut headers = HeaderMap::new();
    while let Some(line) = lines.next().filter(|line| !line.trim_ascii().is_empty()) {
        let number = lines.number;
        let mut line = line.trim_ascii().to_vec();
        while let Some(folded) = lines.next_folded() {
            line.push(b' ');
            line.extend_from_slice(folded);
        }
        let (name, value) = header_of(&line).ok_or_else(|| {
            format!("line {number} is not a header such as `name: value`; a blank line goes before the body")
        })?;
        if headers.len() == MAX_HEADERS || headers.try_append(name, value).is_err() {
            return Err(format!("the response has more than {MAX_HEADERS} headers"));
        }
    }
    Ok(headers)
}

fn header_of(line: &[u8]) -> Option<(HeaderName, HeaderValue)> {
    let mut parts = line.splitn(2, |&byte| byte == b':').map(<[u8]>::trim_ascii);
    Some((
        parts.next()?.try_into().ok()?,
        parts.next()?.try_into().ok()?,
    ))
}

#[derive(Clone, Copy)]
struct Lines<'a> {
    rest: &'a [u8],
    number: usize,
}

impl<'a> Lines<'a> {
    /// The next line, if it is indented to continue a header's value.
    fn next_folded(&mut self) -> Option<&'a [u8]> {
        let mut ahead = *self;
        let line = ahead
            .next()
            .filter(|line| matches!(line, [b' ' | b'\t', ..]))?
            .trim_ascii();
        // A pasted response may be indented throughout.
        let is_header =
            line.first().is_some_and(u8::is_ascii_alphabetic) && header_of(line).is_some();
        if line.is_empty() || is_header {
            return None;
        }
        *self = ahead;
        Some(line)
    }
}

impl<'a> Iterator for Lines<'a> {
    type Item = &'a [u8];

    fn next(&mut self) -> Option<&'a [u8]> {
        let line = self.rest.split_inclusive(|&byte| byte == b'\n').next()?;
        self.rest = &self.rest[line.len()..];
        self.number += 1;
        Some(line)
    }
}
