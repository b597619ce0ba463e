//! What a call used, split as finely as providers price it.

use std::ops::{Index, IndexMut};

use smallvec::{SmallVec, smallvec};

use super::Usage;
use crate::inspect::reading::json::Json;

/// Something that has a price of its own. Each token belongs to exactly one unit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Unit {
    Input,
    AudioInput,
    ImageInput,
    CacheRead,
    AudioCacheRead,
    ImageCacheRead,
    /// For the provider's shortest lifetime.
    CacheWrite,
    HourCacheWrite,
    HalfDayCacheWrite,
    Output,
    Reasoning,
    Citation,
    AudioOutput,
    ImageOutput,
    WebSearch,
    FileSearch,
    AudioSecond,
    Page,
    Character,
}

/// A number for each unit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Counts([u64; Unit::Character as usize + 1]);

impl Counts {
    pub(crate) fn of(counts: impl IntoIterator<Item = (Unit, u64)>) -> Self {
        let mut all = Self::default();
        for (unit, count) in counts {
            all[unit] = count;
        }
        all
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = u64> {
        self.0.into_iter()
    }

    /// The sum of the units from `first` to `last`, in the order of their declaration.
    fn sum(&self, first: Unit, last: Unit) -> u64 {
        let counts = &self.0[first as usize..=last as usize];
        counts.iter().copied().fold(0, u64::saturating_add)
    }

    pub(crate) fn input(&self) -> u64 {
        self.sum(Unit::Input, Unit::HalfDayCacheWrite)
    }

    pub(crate) fn output(&self) -> u64 {
        self.sum(Unit::Output, Unit::ImageOutput)
    }
}

impl Index<Unit> for Counts {
    type Output = u64;

    fn index(&self, unit: Unit) -> &u64 {
        &self.0[unit as usize]
    }
}

impl IndexMut<Unit> for Counts {
    fn index_mut(&mut self, unit: Unit) -> &mut u64 {
        &mut self.0[unit as usize]
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) enum ServiceTier {
    #[default]
    Standard,
    Flex,
    Priority,
}

/// How a call is served, where that changes its price. Requests and replies use the same names.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Terms {
    pub(crate) tier: ServiceTier,
    /// Anthropic's fast mode.
    pub(crate) is_fast: bool,
    /// Anthropic's inference within the United States.
    pub(crate) is_regional: bool,
}

impl Terms {
    pub(super) fn note(&mut self, key: &[u8], value: Json<'_>) {
        match (key, value.word()) {
            (b"service_tier" | b"serviceTier" | b"trafficType", tier) => match tier {
                b"flex" | b"ON_DEMAND_FLEX" => self.tier = ServiceTier::Flex,
                b"priority" | b"fast" | b"ON_DEMAND_PRIORITY" => self.tier = ServiceTier::Priority,
                _ => {}
            },
            (b"speed", b"fast") => self.is_fast = true,
            (b"inference_geo", b"us") => self.is_regional = true,
            _ => {}
        }
    }
}

/// One run of a model within a call.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Item {
    /// Where that is not the model which the request named.
    pub(crate) model: Option<Box<str>>,
    pub(crate) counts: Counts,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct ItemizedUsage {
    /// There is at least one. A provider may run several for a call, such as to compact its context.
    pub(crate) items: SmallVec<[Item; 1]>,
    pub(crate) terms: Terms,
    /// What the reply says the call cost, in billionths of a dollar.
    pub(crate) stated_cost: Option<u64>,
    /// The fingerprint of the id by which a later request can continue from this reply.
    pub(crate) reply_id: Option<u64>,
    pub(crate) is_estimate: bool,
    pub(super) rate_limits_omit_cache_reads: bool,
}

impl ItemizedUsage {
    pub(crate) fn of(counts: Counts) -> Self {
        Self {
            items: smallvec![Item {
                model: None,
                counts
            }],
            ..Self::default()
        }
    }

    /// Gives an estimate the input and terms of its request, unless the reply stated its input.
    pub(crate) fn complete_from(&mut self, request: &Self) {
        if let ([own], [asked]) = (&mut *self.items, &*request.items)
            && self.is_estimate
            && own.counts.input() == 0
        {
            let output = own.counts.output();
            own.counts = asked.counts;
            own.counts[Unit::Output] = output;
            self.terms = request.terms;
        }
    }

    pub(crate) fn summary(&self) -> Usage {
        let sum = |part: fn(&Counts) -> u64| {
            let parts = self.items.iter().map(|item| part(&item.counts));
            parts.fold(0, u64::saturating_add)
        };
        Usage {
            input: sum(Counts::input),
            cached_input: sum(|counts| counts.sum(Unit::CacheRead, Unit::ImageCacheRead)),
            cache_write_input: sum(|counts| counts.sum(Unit::CacheWrite, Unit::HalfDayCacheWrite)),
            output: sum(Counts::output),
            is_estimate: self.is_estimate,
            rate_limits_omit_cache_reads: self.rate_limits_omit_cache_reads,
        }
    }
}

impl From<Usage> for Counts {
    fn from(usage: Usage) -> Self {
        let read = usage.cached_input.min(usage.input);
        let written = usage.cache_write_input.min(usage.input - read);
        Self::of([
            (Unit::Input, usage.input - read - written),
            (Unit::CacheRead, read),
            (Unit::CacheWrite, written),
            (Unit::Output, usage.output),
        ])
    }
}
