//! A short run of the simulations, which fails if the stack starts to lose calls.

use leeway_bench::simulation::Figures;
use leeway_bench::simulation::faults::{Comparison, FaultCase};
use leeway_bench::simulation::rates::{Case, Contender};
use leeway_bench::simulation::slots::{SlotCase, SlotContender};
use rayon::prelude::*;

/// Here both providers flap and have spent their quotas, so that their breakers are open together.
const TWO_OPEN_BREAKERS: u64 = 1747;
/// Here a breaker opens while a thousand calls wait for a slot beneath it.
const QUEUE_BENEATH_A_BREAKER: u64 = 27;
/// Here rejections come in thousands before the limit rises.
const RISE_AFTER_MANY_REJECTIONS: u64 = 114;
/// Here a breaker closes while thousands of calls wait for the quota beneath it.
const BACKLOG_AFTER_AN_OUTAGE: u64 = 336;
/// Here a breaker's probe and a window of one call come due together, each with calls waiting.
const PROBE_AND_QUOTA_TOGETHER: u64 = 300_124;

#[test]
#[ignore = "takes long"]
fn the_stack_serves_as_many_as_plain_retry_with_half_of_its_failed_sends() {
    let play = |seed| (seed, Comparison::play(&FaultCase::new(seed)));
    let seeds = (0..100).into_par_iter().chain([TWO_OPEN_BREAKERS]);
    let results: Vec<_> = seeds.map(play).collect();
    for (seed, result) in &results {
        assert_eq!(result.serves_fewer(), None, "seed {seed}: {result}");
    }
    let ratios = (results.iter()).filter_map(|(_, result)| result.failure_ratio());
    assert!(Figures::of(ratios).quantile(0.5) <= 0.5);
}

#[test]
#[ignore = "takes long"]
fn a_limit_on_calls_at_once_is_used_and_loses_no_call() {
    let seeds = [QUEUE_BENEATH_A_BREAKER, RISE_AFTER_MANY_REJECTIONS];
    seeds.into_par_iter().for_each(|seed| {
        let score = SlotContender::Leeway.play(&SlotCase::new(seed)).0.score;
        assert!(
            score.lost == 0 && score.efficiency > 0.92,
            "{seed}: {score:?}"
        );
    });
}

#[test]
#[ignore = "takes long"]
fn a_backlog_passes_both_a_breaker_and_a_quota() {
    let seeds = [BACKLOG_AFTER_AN_OUTAGE, PROBE_AND_QUOTA_TOGETHER];
    seeds.into_par_iter().for_each(|seed| {
        let (score, _) = Contender::Leeway.play(&Case::routed(seed));
        assert_eq!(score.lost, 0, "{seed}: {score:?}");
    });
}
