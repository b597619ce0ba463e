//! The figures in one usage object, under whichever names its format gives them.

use super::{Counts, Unit};
use crate::inspect::reading::json::Json;

#[derive(Clone, Copy)]
enum Figure {
    Input,
    Output,
    Total,
    // Parts of `Input` or `Output`, as at OpenAI.
    Cached,
    Written,
    Reasoning,
    AudioInput,
    ImageInput,
    CachedAudio,
    CachedImage,
    AudioOutput,
    ImageOutput,
    // What `Input` and `Output` leave out, as at Anthropic, Gemini and Perplexity.
    CacheReads,
    CacheWrites,
    ToolInput,
    Thoughts,
    Citations,
    // Parts of `Written` or `CacheWrites`.
    HourWrites,
    HalfDayWrites,
    WebSearches,
    Seconds,
    Pages,
}

/// A stream's updates are running totals, so each figure keeps the greatest value seen.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Figures {
    values: [u64; Figure::Pages as usize + 1],
    /// A bit for each figure that has been stated.
    stated: u32,
}

impl Figures {
    pub(super) fn of(usage: Json<'_>) -> Self {
        let mut figures = Self::default();
        for (key, value) in usage.members() {
            figures.note(key, value);
        }
        figures
    }

    /// Takes one member of a usage object.
    pub(super) fn note(&mut self, key: &[u8], value: Json<'_>) {
        use Figure::*;
        match key {
            b"prompt_tokens" | b"input_tokens" | b"promptTokenCount" | b"inputTokens"
            | b"prompt_eval_count" => self.set(Input, value),
            b"completion_tokens"
            | b"output_tokens"
            | b"candidatesTokenCount"
            | b"outputTokens"
            | b"eval_count" => self.set(Output, value),
            b"total_tokens" | b"totalTokenCount" | b"totalTokens" => self.set(Total, value),
            b"cached_tokens" | b"cachedContentTokenCount" | b"prompt_cache_hit_tokens" => {
                self.set(Cached, value);
            }
            b"cache_read_input_tokens" | b"cacheReadInputTokens" => self.set(CacheReads, value),
            b"cache_creation_input_tokens" | b"cacheWriteInputTokens" => {
                self.set(CacheWrites, value);
            }
            b"cache_creation" => self.set(HourWrites, value.get("ephemeral_1h_input_tokens")),
            b"cacheDetails" => {
                for lifetime in value.items().filter(|it| it.get("ttl").word() == b"1h") {
                    self.set(HourWrites, lifetime.get("inputTokens"));
                }
            }
            b"prompt_tokens_details" | b"input_tokens_details" | b"input_token_details" => {
                self.note_input_details(value);
            }
            b"completion_tokens_details" | b"output_tokens_details" | b"output_token_details" => {
                let [reasoning, audio, image] =
                    value.pick(["reasoning_tokens", "audio_tokens", "image_tokens"]);
                self.set(Reasoning, reasoning);
                self.set(AudioOutput, audio);
                self.set(ImageOutput, image);
            }
            b"promptTokensDetails" => self.note_modalities(value, AudioInput, ImageInput),
            b"cacheTokensDetails" => self.note_modalities(value, CachedAudio, CachedImage),
            b"candidatesTokensDetails" => self.note_modalities(value, AudioOutput, ImageOutput),
            b"toolUsePromptTokenCount" => self.set(ToolInput, value),
            b"thoughtsTokenCount" => self.set(Thoughts, value),
            b"reasoning_tokens" => self.set(Reasoning, value),
            b"citation_tokens" => self.set(Citations, value),
            b"server_tool_use" => self.set(WebSearches, value.get("web_search_requests")),
            b"num_search_queries" => self.set(WebSearches, value),
            b"tool_calls_details" => {
                self.set(WebSearches, value.get("search_web").get("invocation"));
            }
            b"seconds" => {
                let seconds = value.digits().parse::<f64>().ok();
                self.raise(Seconds, seconds.map(|seconds| seconds.ceil() as u64));
            }
            b"pages_processed" => self.set(Pages, value),
            // Cohere bills fewer tokens than it reads.
            b"billed_units" => {
                self.set(Input, value.get("input_tokens"));
                self.set(Output, value.get("output_tokens"));
            }
            _ => {}
        }
    }

    fn note_input_details(&mut self, details: Json<'_>) {
        use Figure::*;
        for (key, value) in details.members() {
            match key {
                b"cached_tokens" | b"cache_read_input_tokens" => self.set(Cached, value),
                b"cache_write_tokens" => self.set(Written, value),
                b"audio_tokens" => self.set(AudioInput, value),
                b"image_tokens" => self.set(ImageInput, value),
                b"cache_write_tokens_details" => {
                    self.set(HalfDayWrites, value.get("ttl_12h_tokens"));
                }
                b"cached_tokens_details" => {
                    self.set(CachedAudio, value.get("audio_tokens"));
                    self.set(CachedImage, value.get("image_tokens"));
                }
                _ => {}
            }
        }
    }

    fn note_modalities(&mut self, list: Json<'_>, audio: Figure, image: Figure) {
        for entry in list.items() {
            let [modality, count] = entry.pick(["modality", "tokenCount"]);
            match modality.word() {
                b"AUDIO" => self.set(audio, count),
                b"IMAGE" => self.set(image, count),
                _ => {}
            }
        }
    }

    fn set(&mut self, figure: Figure, value: Json<'_>) {
        self.raise(figure, value.count());
    }

    fn raise(&mut self, figure: Figure, value: Option<u64>) {
        if let Some(value) = value {
            self.values[figure as usize] = value.max(self.get(figure));
            self.stated |= 1 << figure as u32;
        }
    }

    fn get(&self, figure: Figure) -> u64 {
        self.values[figure as usize]
    }

    fn has(&self, figure: Figure) -> bool {
        self.stated & (1 << figure as u32) != 0
    }

    fn sum(&self, figures: &[Figure]) -> u64 {
        let values = figures.iter().map(|&figure| self.get(figure));
        values.fold(0, u64::saturating_add)
    }

    /// Whether these say how much a call used, as opposed to nothing or only details.
    pub(super) fn are_stated(&self) -> bool {
        use Figure::*;
        let totals = [Input, Output, Total, Seconds, Pages];
        totals.into_iter().any(|figure| self.has(figure))
    }

    /// Whether these say that a call had no input, or no output.
    pub(super) fn state_a_zero(&self) -> bool {
        let counts = self.counts();
        (self.has(Figure::Input) && counts.input() == 0)
            || (self.has(Figure::Output) && counts.output() == 0)
    }

    /// Proxies that give both formats' cache figures count them in the input already.
    fn input_omits_cache(&self) -> bool {
        !(self.has(Figure::Cached) && self.has(Figure::CacheReads))
    }

    pub(super) fn has_cache_reads(&self) -> bool {
        self.has(Figure::CacheReads)
    }

    /// Splits the totals among the units. Details that exceed their total are cut to fit.
    pub(super) fn counts(&self) -> Counts {
        use Figure::*;
        // Perplexity, which alone has citations, also leaves reasoning out of its output.
        let stated_output = match self.has(Citations) {
            true => self.sum(&[Output, Reasoning, Citations]),
            false => self.sum(&[Output, Thoughts]),
        };
        let mut input = match (self.has(Input), self.input_omits_cache()) {
            (false, _) => self.get(Total).saturating_sub(stated_output),
            (true, true) => self.sum(&[Input, CacheReads, CacheWrites, ToolInput]),
            (true, false) => self.get(Input),
        };
        // What the total has beyond its parts is reasoning, as at xAI.
        let mut output = stated_output.max(self.get(Total).saturating_sub(input));

        let mut read = take(&mut input, self.get(Cached).max(self.get(CacheReads)));
        let mut written = take(&mut input, self.get(Written).max(self.get(CacheWrites)));
        let uncached = |all, cached| self.get(all).saturating_sub(self.get(cached));
        Counts::of([
            (Unit::AudioCacheRead, take(&mut read, self.get(CachedAudio))),
            (Unit::ImageCacheRead, take(&mut read, self.get(CachedImage))),
            (Unit::CacheRead, read),
            (
                Unit::HourCacheWrite,
                take(&mut written, self.get(HourWrites)),
            ),
            (
                Unit::HalfDayCacheWrite,
                take(&mut written, self.get(HalfDayWrites)),
            ),
            (Unit::CacheWrite, written),
            (
                Unit::AudioInput,
                take(&mut input, uncached(AudioInput, CachedAudio)),
            ),
            (
                Unit::ImageInput,
                take(&mut input, uncached(ImageInput, CachedImage)),
            ),
            (Unit::Input, input),
            (Unit::AudioOutput, take(&mut output, self.get(AudioOutput))),
            (Unit::ImageOutput, take(&mut output, self.get(ImageOutput))),
            (Unit::Citation, take(&mut output, self.get(Citations))),
            (
                Unit::Reasoning,
                take(&mut output, self.sum(&[Reasoning, Thoughts])),
            ),
            (Unit::Output, output),
            (Unit::WebSearch, self.get(WebSearches)),
            (Unit::AudioSecond, self.get(Seconds)),
            (Unit::Page, self.get(Pages)),
        ])
    }
}

/// Takes up to `part` out of `whole`.
fn take(whole: &mut u64, part: u64) -> u64 {
    let taken = part.min(*whole);
    *whole -= taken;
    taken
}
