//! What an error body says, whatever its shape.

use std::borrow::Cow;
use std::sync::LazyLock;
use std::time::Duration;

use memchr::memmem::Finder;

use super::json::Json;
use super::values;

/// How much of an error is read, how deep, and how many codes and messages are kept.
const MAX_BYTES: usize = 64 * 1024;
const MAX_DEPTH: usize = 8;
const MAX_ITEMS: usize = 64;

/// The codes, messages and waits in an error.
#[derive(Debug, Default)]
pub(super) struct ErrorBody<'a> {
    pub(super) codes: Vec<Cow<'a, str>>,
    /// In lower case.
    pub(super) messages: Vec<String>,
    /// The HTTP status that the error gives for itself.
    pub(super) status: Option<u16>,
    /// The longest wait in a field.
    wait: Option<Duration>,
    /// When a spent allowance returns: a time from now, or an instant from the Unix epoch.
    pub(super) resets_in: Option<Duration>,
    pub(super) resets_at: Option<Duration>,
    /// Shopify's figures for a throttled query.
    cost: Json<'a>,
}

impl<'a> ErrorBody<'a> {
    pub(super) fn read(body: &'a [u8]) -> Self {
        let json = Json::new(&body[..body.len().min(MAX_BYTES)]);
        let mut error_body = Self::default();
        match json.bytes().first() {
            Some(b'{' | b'[') => error_body.visit(json, 0),
            // The words of an HTML page may be its menu, so they are not read.
            None | Some(b'<') => {}
            Some(_) => error_body.add_message(&String::from_utf8_lossy(json.bytes())),
        }
        error_body
    }

    /// Follows only the keys under which errors nest, as others may echo the request.
    fn visit(&mut self, json: Json<'a>, depth: usize) {
        if depth > MAX_DEPTH {
            return;
        }
        for item in json.items() {
            self.visit(item, depth + 1);
        }
        for (key, value) in json.members() {
            match key {
                b"code" | b"type" | b"status" | b"reason" | b"tag" | b"error_code"
                | b"error_type" | b"limit_source" | b"quotaId" | b"status_code" | b"statusCode" => {
                    self.add_code(value);
                }
                b"error" | b"errors" | b"detail" | b"message" | b"title" if value.is_string() => {
                    self.add_code(value);
                    self.add_message(&value.text().unwrap_or_default());
                }
                b"errors" if value.items().next().is_some_and(Json::is_string) => {
                    let messages = value.items().filter_map(Json::text);
                    messages.for_each(|message| self.add_message(&message));
                }
                b"error" | b"errors" | b"detail" | b"details" | b"metadata" | b"violations"
                | b"extensions" | b"choices" | b"message" => self.visit(value, depth + 1),
                b"response" => self.visit(value.get("error"), depth + 1),
                b"flagged_input" => self.add_code(Json::new(b"\"flagged_input\"")),
                b"x402Version" => self.add_code(Json::new(b"\"x402\"")),
                b"resets_in_seconds" => self.resets_in = values::seconds(value.digits()),
                b"resets_at" => self.resets_at = value.count().map(Duration::from_secs),
                b"cost" => self.cost = value,
                b"retryDelay" => self.add_wait(values::with_units(value.digits())),
                b"retry_after_ms" => self.add_wait(values::milliseconds(value.digits())),
                b"retry_after" | b"retry_after_seconds" | b"retryAfter" => {
                    self.add_wait(values::seconds(value.digits()));
                }
                _ => {}
            }
        }
    }

    fn add_code(&mut self, value: Json<'a>) {
        if let Some(status @ 400..600) = value.count() {
            self.status.get_or_insert(status as u16);
        } else if self.codes.len() < MAX_ITEMS {
            self.codes.extend(value.text());
        }
    }

    fn add_message(&mut self, message: &str) {
        if self.messages.len() < MAX_ITEMS {
            self.messages.push(message.to_ascii_lowercase());
        }
    }

    fn add_wait(&mut self, wait: Option<Duration>) {
        self.wait = self.wait.max(wait);
    }

    pub(super) fn has_code(&self, code: &str) -> bool {
        self.codes
            .iter()
            .any(|found| found.eq_ignore_ascii_case(code))
    }

    /// Each message up to where it may begin to quote the request. Otherwise a prompt could pass
    /// for spent credit, and set a healthy provider aside.
    pub(super) fn openings(&self) -> impl Iterator<Item = &str> {
        self.messages
            .iter()
            .filter_map(|message| message.split(['"', '\'', '`', ':']).next())
    }

    /// Each message without the parts that it has in quotes, which may come from the request.
    pub(super) fn unquoted(&self) -> impl Iterator<Item = String> {
        self.messages.iter().map(|message| without_quotes(message))
    }

    /// The longest wait in a field or in prose. Gemini's field is its prose rounded down.
    pub(super) fn stated_wait(&self) -> Option<Duration> {
        const LEADS: [&str; 5] = [
            "again in ",
            "again after ",
            "retry in ",
            "retry after ",
            "please wait ",
        ];
        let in_prose = self.messages.iter().flat_map(|message| {
            LEADS
                .iter()
                .filter_map(|lead| leading_duration(message.split_once(lead)?.1))
        });
        in_prose.max().max(self.wait)
    }

    /// The time until Shopify's bucket holds enough points for the query.
    pub(super) fn time_to_afford(&self) -> Option<Duration> {
        let [asked, bucket] = self.cost.pick(["requestedQueryCost", "throttleStatus"]);
        let [held, rate] = bucket.pick(["currentlyAvailable", "restoreRate"]);
        let shortfall = asked.count()?.checked_sub(held.count()?)?;
        let wait = Duration::from_secs(shortfall).checked_div(rate.count()?.try_into().ok()?)?;
        Some(wait.min(values::DAY))
    }
}

/// Removes what stands between quotation marks. An apostrophe within a word is not one.
fn without_quotes(message: &str) -> String {
    let mut kept = String::new();
    let (mut open, mut previous) = (None, ' ');
    let mut characters = message.chars().peekable();
    while let Some(character) = characters.next() {
        let in_word =
            previous.is_alphabetic() && characters.peek().is_some_and(|c| c.is_alphabetic());
        let is_mark = matches!(character, '"' | '`') || (character == '\'' && !in_word);
        match open {
            None if is_mark => open = Some(character),
            None => kept.push(character),
            Some(mark) if is_mark && mark == character && previous != '\\' => open = None,
            Some(_) => {}
        }
        previous = character;
    }
    kept
}

/// The duration that prose opens with: `9m38.016s. Visit`, `1 minute 30 seconds`.
fn leading_duration(prose: &str) -> Option<Duration> {
    const MAX_WORDS: usize = 4;
    let ends = prose
        .match_indices(char::is_whitespace)
        .map(|(end, _)| end)
        .chain([prose.len()]);
    let parse = |end| {
        values::with_units(prose[..end].trim_end_matches(|last: char| last.is_ascii_punctuation()))
    };
    ends.take(MAX_WORDS).filter_map(parse).last()
}

/// Whether a body that came with a 2xx reports that the call itself failed.
///
/// A stored job with an `error` field does not, nor does GraphQL that also returned data.
pub(super) fn reports_failure(body: &[u8]) -> bool {
    if !has_error_key(body) {
        return false;
    }
    let json = Json::new(body);
    // What is cut off may be the result: GraphQL puts its errors before its data.
    (is_failure(json) || is_wrapped_failure(json)) && json.is_whole()
}

/// Gemini wraps an error in an array. Other arrays are lists of results.
fn is_wrapped_failure(json: Json<'_>) -> bool {
    let mut items = json.items();
    let first = items.next().unwrap_or_default();
    let [code, message] = first.get("error").pick(["code", "message"]);
    matches!(code.count(), Some(400..600))
        && message.is_string()
        && is_failure(first)
        && items.next().is_none()
}

/// Whether JSON has an `error` or `errors` field with a value, at any depth. It is a quick test, which
/// spares nearly every success from being parsed.
fn has_error_key(body: &[u8]) -> bool {
    const KEY: &[u8] = b"\"error";
    static FINDER: LazyLock<Finder<'static>> = LazyLock::new(|| Finder::new(KEY));
    let holds_an_error = |at: usize| {
        let ([b'"', rest @ ..] | [b's', b'"', rest @ ..]) = &body[at + KEY.len()..] else {
            return false;
        };
        let value = rest
            .trim_ascii_start()
            .strip_prefix(b":")
            .unwrap_or_default();
        matches!(value.trim_ascii_start(), [b'{' | b'[' | b'"', ..])
    };
    body.len() > KEY.len() && FINDER.find_iter(body).any(holds_an_error)
}

fn is_failure(json: Json<'_>) -> bool {
    let is_error = |value: Json<'_>| {
        let says_ok = matches!(value.get("code").count(), Some(0 | 200));
        (value.is_object() || value.is_string()) && !value.is_blank() && !says_ok
    };
    let (mut has_error, mut has_result, mut choices) = (false, false, None);
    for (key, value) in json.members() {
        match key {
            b"error" => has_error |= is_error(value),
            b"errors" => has_error |= value.items().next().is_some_and(Json::is_object),
            b"choices" => choices = Some(value),
            b"data" => has_result |= value.bytes() != b"null",
            b"type" | b"object" | b"status" => {
                let says_error =
                    value.word().eq_ignore_ascii_case(b"error") || value.word() == b"ErrorResponse";
                has_result |= !says_error && !matches!(value.count(), Some(400..600));
            }
            b"code" | b"message" | b"detail" | b"details" | b"tag" | b"extensions"
            | b"request_id" | b"requestId" | b"user_id" | b"status_code" | b"statusCode"
            | b"error_type" | b"error_code" | b"error_description" | b"retry_after"
            | b"sequence_number" => {}
            b"ok" | b"success" => has_result |= !value.is_blank(),
            _ => has_result |= !matches!(value.bytes(), b"null" | b"[]"),
        }
    }
    match choices {
        Some(choices) if !choices.is_blank() => {
            has_error
                || choices.items().all(|choice| is_error(choice.get("error"))) && choices.is_array()
        }
        Some(_) => has_error,
        None => has_error && !has_result,
    }
}
