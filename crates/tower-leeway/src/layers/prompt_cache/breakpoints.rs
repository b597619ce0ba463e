//! The places in a prompt that its request marks for caching.

use std::hash::Hasher;
use std::sync::LazyLock;
use std::time::Duration;

use memchr::memmem::Finder;

use crate::call::frame::Outgoing;
use crate::inspect::reading::json::Json;
use crate::util::clock::parse_duration;
use crate::util::hash::{fingerprint, hash_field};

/// About 1,024 tokens. Providers cache little that is shorter, and less is not worth a wait.
pub(super) const MIN_BYTES: usize = 4096;
/// Providers write at most four breakpoints, but a conversation may still carry its older marks.
const MAX_BREAKPOINTS: usize = 16;
/// A message holds blocks, and a tool's result holds blocks of its own.
const MAX_DEPTH: usize = 3;

/// The member that marks a block, and the lifetime of its entry where it states none: Anthropic's,
/// Bedrock's and OpenAI's.
const MARKS: [(&[u8], Duration); 3] = [
    (b"cache_control", Duration::from_secs(300)),
    (b"cachePoint", Duration::from_secs(300)),
    (b"prompt_cache_breakpoint", Duration::from_secs(1800)),
];

/// The end of a prefix that is to be cached.
#[derive(Clone, Copy)]
pub(super) struct Breakpoint {
    /// The fingerprint of the origin, the account, the model and the prefix.
    pub(super) key: u64,
    pub(super) bytes: usize,
    pub(super) lifetime: Duration,
}

/// A quick test that spares most requests the parsing.
#[inline]
pub(super) fn may_have_any(request: &Outgoing) -> bool {
    static WORD: LazyLock<Finder<'_>> = LazyLock::new(|| Finder::new("cache"));
    let Some(body) = request.body.as_ref().filter(|body| body.len() >= MIN_BYTES) else {
        return false;
    };
    let ends_a_mark = |start: usize| {
        let endings: [&[u8]; 3] = [b"cache_control\"", b"cachePoint\"", b"cache_breakpoint\""];
        endings.iter().any(|it| body[start..].starts_with(it))
    };
    // Counting a prompt's tokens takes the same body, and writes nothing.
    let is_answered = request.is_inference() && !request.path_kind().only_counts;
    is_answered && WORD.find_iter(body).any(ends_a_mark)
}

/// The request's breakpoints, shortest first.
pub(super) fn of(request: &Outgoing) -> Vec<Breakpoint> {
    let body = Json::new(request.body.as_deref().unwrap_or_default());
    let [
        tools,
        tool_config,
        system,
        instructions,
        messages,
        input,
        tool_choice,
        thinking,
        cache_key,
        automatic,
    ] = body.pick([
        "tools",
        "toolConfig",
        "system",
        "instructions",
        "messages",
        "input",
        "tool_choice",
        "thinking",
        "prompt_cache_key",
        "cache_control",
    ]);
    let mut found = Vec::new();
    fingerprint(|hasher| {
        hasher.write_u64(request.origin);
        request.hash_account(hasher);
        hash_field(request.model().unwrap_or_default(), hasher);
        hash_field(cache_key.bytes(), hasher);
        let mut prompt = Prompt {
            hasher,
            bytes: 0,
            found: &mut found,
        };
        // Providers read a prompt in this order, whatever the order of the body's members.
        for part in [tools, tool_config.get("tools"), system, instructions] {
            prompt.read(part, 0);
        }
        // A change to these keeps what is cached so far, and invalidates the messages.
        for setting in [tool_choice, thinking] {
            hash_field(setting.bytes(), prompt.hasher);
        }
        for part in [messages, input] {
            prompt.read(part, 0);
        }
        // A mark on the whole request stands for one on its last block.
        if !automatic.is_blank() {
            prompt.mark(lifetime(automatic, MARKS[0].1));
        }
    });
    found
}

/// A prompt as far as it has been read. The marks are no part of it, since moving one changes no
/// entry.
struct Prompt<'a, H> {
    hasher: &'a mut H,
    bytes: usize,
    found: &'a mut Vec<Breakpoint>,
}

impl<H: Hasher> Prompt<'_, H> {
    /// Reads a list of blocks, or plain text.
    fn read(&mut self, part: Json<'_>, depth: usize) {
        if !part.is_array() || depth == MAX_DEPTH {
            return self.add(part);
        }
        for block in part.items() {
            match block.is_object() {
                true => self.read_block(block, depth),
                false => self.add(block),
            }
        }
    }

    fn read_block(&mut self, block: Json<'_>, depth: usize) {
        let mut marked = None;
        for (name, value) in block.members() {
            if let Some((_, usual)) = MARKS.iter().find(|(mark, _)| *mark == name) {
                marked = marked.or((!value.is_blank()).then(|| lifetime(value, *usual)));
                continue;
            }
            hash_field(name, self.hasher);
            match name {
                b"content" | b"output" => self.read(value, depth + 1),
                _ => self.add(value),
            }
        }
        if let Some(lifetime) = marked {
            self.mark(lifetime);
        }
    }

    fn add(&mut self, value: Json<'_>) {
        hash_field(value.bytes(), self.hasher);
        self.bytes += value.bytes().len();
    }

    fn mark(&mut self, lifetime: Duration) {
        let is_new = self.found.last().is_none_or(|last| last.bytes < self.bytes);
        if is_new && self.bytes >= MIN_BYTES {
            // The first ones are those that other conversations share.
            self.found.truncate(MAX_BREAKPOINTS - 1);
            self.found.push(Breakpoint {
                key: self.hasher.finish(),
                bytes: self.bytes,
                lifetime,
            });
        }
    }
}

fn lifetime(mark: Json<'_>, usual: Duration) -> Duration {
    let stated = mark.get("ttl").text();
    (stated.and_then(|text| parse_duration(&text))).unwrap_or(usual)
}
