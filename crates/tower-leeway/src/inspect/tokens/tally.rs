//! Gathers what a reply says of its usage, and counts its output in case it says nothing.

use super::figures::Figures;
use super::itemized::Item;
use super::words::WordCounter;
use super::{Counts, ItemizedUsage, Terms, Unit};
use crate::inspect::reading::json::Json;
use crate::util::hash::{fingerprint, hash_field};

/// The most runs of a model that are read from one reply.
const MAX_ITERATIONS: usize = 256;

/// Text that lies deeper in an event is not counted.
const MAX_DEPTH: u32 = 6;

/// A Responses reply does not name the model of its image tool. This is the tool's default.
const IMAGE_TOOL_MODEL: &str = "gpt-image-1";

#[derive(Clone, Debug, Default)]
pub(crate) struct Tally {
    figures: Figures,
    terms: Terms,
    /// Anthropic's list of the model's runs, which has some that the totals leave out.
    iterations: Vec<Item>,
    /// Whether the list also has the runs that the totals cover.
    iterations_are_complete: bool,
    image_tool: Option<Box<Counts>>,
    pub(super) tool_calls: ToolCalls,
    /// The searches that OpenAI bills, which leave out the opening of pages.
    billed_searches: Option<u64>,
    stated_cost: Option<u64>,
    reply_id: Option<u64>,
    output: WordCounter,
}

/// The calls of hosted tools that a reply's output shows.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct ToolCalls {
    pub(super) web_searches: u64,
    pub(super) file_searches: u64,
}

impl Tally {
    /// Whether [`note`](Self::note) has a use for the reply's member of this name.
    pub(super) fn wants(key: &[u8]) -> bool {
        matches!(
            key,
            b"usage"
                | b"usageMetadata"
                | b"usage_info"
                | b"meta"
                | b"tool_usage"
                | b"costDollars"
                | b"service_tier"
                | b"id"
                | b"prompt_eval_count"
                | b"eval_count"
        )
    }

    /// Takes a top-level member of the reply.
    pub(crate) fn note(&mut self, key: &[u8], value: Json<'_>) {
        match key {
            b"usage" | b"usageMetadata" | b"usage_info" => self.update(value),
            b"meta" => self
                .figures
                .note(b"billed_units", value.get("billed_units")),
            b"tool_usage" => {
                let [search, images] = value.pick(["web_search", "image_gen"]);
                self.billed_searches = search.get("num_requests").count();
                let images = Figures::of(images).counts();
                self.image_tool = (images.output() > 0).then(|| Box::new(images));
            }
            b"costDollars" => self.stated_cost = billionths(value.get("total")),
            b"id" if value.word().starts_with(b"resp") => self.reply_id = Some(reply_id(value)),
            b"prompt_eval_count" | b"eval_count" => self.figures.note(key, value),
            _ => self.terms.note(key, value),
        }
    }

    /// Takes a usage object.
    pub(crate) fn update(&mut self, usage: Json<'_>) {
        for (key, value) in usage.members() {
            match key {
                b"iterations" if !value.is_blank() => self.note_iterations(value),
                b"cost" | b"estimated_cost" | b"cost_in_usd_ticks" => {
                    self.stated_cost = stated_cost(key, value, usage).or(self.stated_cost);
                }
                _ if value.is_string() && value.count().is_none() => self.terms.note(key, value),
                _ => self.figures.note(key, value),
            }
        }
    }

    fn note_iterations(&mut self, list: Json<'_>) {
        let fell_back = (list.items()).any(|run| run.get("type").word() == b"fallback_message");
        self.iterations.clear();
        for run in list.items().take(MAX_ITERATIONS) {
            let [kind, model] = run.pick(["type", "model"]);
            let is_message = matches!(kind.word(), b"message" | b"fallback_message");
            self.iterations_are_complete |= is_message;
            let names_another = fell_back || kind.word() == b"advisor_message";
            self.iterations.push(Item {
                model: model.text().filter(|_| names_another).map(Into::into),
                counts: Figures::of(run).counts(),
            });
        }
    }

    /// Drops figures that later output has made stale.
    pub(crate) fn forget_figures(&mut self) {
        (self.figures, self.stated_cost) = Default::default();
    }

    /// Counts the model's own text in a piece of a stream, such as a chat chunk's `delta`.
    pub(crate) fn count_output(&mut self, piece: Json<'_>) {
        self.count_text(piece, 0);
    }

    fn count_text(&mut self, piece: Json<'_>, depth: u32) {
        if piece.is_string() || depth == MAX_DEPTH {
            return self.output.feed(piece.word());
        }
        piece
            .items()
            .for_each(|item| self.count_text(item, depth + 1));
        let mut has_reasoning = false;
        for (key, value) in piece.members() {
            match key {
                // Some servers send the same text under both names.
                b"reasoning" | b"reasoning_content" if !has_reasoning => {
                    has_reasoning = !value.is_blank();
                    self.output.feed(value.word());
                }
                b"args" => self.output.feed(value.bytes()),
                b"content" | b"text" | b"refusal" | b"thinking" | b"parts" | b"tool_calls"
                | b"function" | b"function_call" | b"functionCall" | b"name" | b"arguments"
                | b"partial_json" => self.count_text(value, depth + 1),
                _ => {}
            }
        }
    }

    /// The usage, if the reply has stated any.
    pub(crate) fn usage(&self) -> Option<ItemizedUsage> {
        // Some servers fill in zeros where they have not counted, which a stream's text shows up.
        let is_placeholder = self.output.tokens() > 0 && self.figures.state_a_zero();
        let is_stated = self.figures.are_stated() && !is_placeholder;
        (is_stated || self.stated_cost.is_some()).then(|| self.itemize())
    }

    /// The usage of a stream that gave no final figures: any early ones, and the output that passed.
    pub(crate) fn estimate(&self) -> ItemizedUsage {
        let mut usage = self.itemize();
        let uncounted = self.output.tokens().saturating_sub(usage.summary().output);
        let output = &mut usage.items[0].counts[Unit::Output];
        *output = output.saturating_add(uncounted);
        ItemizedUsage {
            is_estimate: true,
            stated_cost: None,
            ..usage
        }
    }

    fn itemize(&self) -> ItemizedUsage {
        let totals = self.figures.counts();
        let mut usage = ItemizedUsage {
            terms: self.terms,
            stated_cost: self.stated_cost,
            reply_id: self.reply_id,
            rate_limits_omit_cache_reads: self.figures.has_cache_reads(),
            ..ItemizedUsage::of(match self.iterations_are_complete {
                true => Counts::default(),
                false => totals,
            })
        };
        let searches = self.billed_searches.unwrap_or(self.tool_calls.web_searches);
        let fees = &mut usage.items[0].counts;
        fees[Unit::WebSearch] = searches.max(totals[Unit::WebSearch]);
        fees[Unit::FileSearch] = self.tool_calls.file_searches;
        usage.items.extend(self.iterations.iter().cloned());
        usage
            .items
            .extend(self.image_tool.iter().map(|counts| Item {
                model: Some(IMAGE_TOOL_MODEL.into()),
                counts: **counts,
            }));
        usage
    }
}

/// The same for a reply's `id` and for the `previous_response_id` that names it.
pub(super) fn reply_id(id: Json<'_>) -> u64 {
    fingerprint(|hasher| hash_field(id.word(), hasher))
}

/// The cost that a member of a usage object states, in billionths of a dollar.
fn stated_cost(key: &[u8], value: Json<'_>, usage: Json<'_>) -> Option<u64> {
    if key == b"cost_in_usd_ticks" {
        // xAI has ten ticks to the billionth.
        return Some(value.count()?.div_ceil(10));
    }
    if value.is_object() {
        return billionths(value.get("total_cost"));
    }
    // With the user's own key, OpenRouter's cost is its fee alone.
    let [own_key, details] = usage.pick(["is_byok", "cost_details"]);
    let upstream = billionths(details.get("upstream_inference_cost"));
    let upstream = upstream.filter(|_| own_key.bytes() == b"true");
    Some(billionths(value)?.saturating_add(upstream.unwrap_or(0)))
}

/// Providers write dollars as floating-point numbers, such as `9.97e-05`.
fn billionths(dollars: Json<'_>) -> Option<u64> {
    let dollars = dollars.digits().parse::<f64>().ok()?;
    (dollars.is_finite() && dollars >= 0.0).then(|| (dollars * 1e9).round() as u64)
}
