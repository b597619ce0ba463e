use std::time::Duration;

use leeway_testkit::{Limiter, Quota, Tokens, Unit};

use crate::{ms, secs};

const CALL: Tokens = Tokens {
    input: 0,
    output: 0,
};

/// The times, in milliseconds, at which a perfect client would send `calls` calls.
fn schedule(quota: Quota, calls: usize) -> Vec<u128> {
    let mut limiter = Limiter::new([quota]);
    let mut now = Duration::ZERO;
    let send = |_| {
        now += limiter.wait(now, CALL).unwrap();
        limiter.admit(now, CALL).unwrap();
        now.as_millis()
    };
    (0..calls).map(send).collect()
}

#[test]
fn a_bucket_refills_steadily() {
    assert_eq!(
        schedule(Quota::per_second(10).starting_at(2), 4),
        [0, 0, 100, 200]
    );
}

#[test]
fn a_window_refills_at_its_edge() {
    assert_eq!(
        schedule(Quota::window(2, secs(1)).phase(ms(300)), 5),
        [0, 0, 700, 700, 1700]
    );
}

#[test]
fn a_sliding_window_returns_each_charge_a_period_later() {
    let mut limiter = Limiter::new([Quota::sliding(2, secs(1))]);
    limiter.admit(ms(100), CALL).unwrap();
    limiter.admit(ms(600), CALL).unwrap();
    assert_eq!(limiter.wait(ms(700), CALL), Some(ms(400)));
    limiter.admit(ms(1100), CALL).unwrap();
    assert_eq!(limiter.wait(ms(1100), CALL), Some(ms(500)));
}

#[test]
fn a_rival_takes_its_share_from_the_given_time() {
    let bucket = Quota::per_second(10)
        .starting_at(0)
        .rival_from(ms(150), 0.5);
    assert_eq!(schedule(bucket, 3), [100, 250, 450]);
    assert_eq!(
        schedule(Quota::window(4, secs(1)).rival(0.5), 4),
        [0, 0, 1000, 1000]
    );
}

#[test]
fn the_stated_wait_does_not_foresee_the_rival() {
    let mut limiter = Limiter::new([Quota::per_second(10).starting_at(0).rival(0.5)]);
    let rejection = limiter.admit(ms(0), CALL).unwrap_err();
    assert_eq!(
        (rejection.wait, rejection.stated_wait),
        (Some(ms(200)), ms(100))
    );
}

#[test]
fn a_limit_changes_at_the_given_time() {
    assert_eq!(
        schedule(Quota::per_second(1).limit_from(secs(1), 10), 4),
        [0, 1000, 1100, 1200]
    );
    assert_eq!(
        schedule(Quota::window(0, secs(9)).limit_from(secs(2), 1), 2),
        [2000, 9000]
    );
}

#[test]
fn a_rejected_call_charges_only_quotas_that_count_rejections() {
    let mut limiter = Limiter::new([
        Quota::per_minute(10),
        Quota::per_minute(10).counting_rejections(),
        Quota::per_minute(100).of(Unit::OutputTokens),
    ]);
    let rejection = limiter.admit(ms(0), Tokens::new(0, 101)).unwrap_err();
    assert!(rejection.is_too_large() && rejection.wait.is_none());
    let left: Vec<_> = limiter
        .levels(ms(0))
        .iter()
        .map(|level| level.remaining)
        .collect();
    assert_eq!(left, [10, 9, 100]);
}

#[test]
fn the_wait_is_neither_short_nor_long() {
    let mut dice = fastrand::Rng::with_seed(1);
    for _ in 0..300 {
        let shape = [Quota::bucket, Quota::window, Quota::sliding][dice.usize(..3)];
        let quota = shape(dice.u64(200..5000), ms(dice.u64(1..100_000)))
            .of(Unit::Tokens)
            .rival_from(ms(dice.u64(..50_000)), dice.f64() / 2.0)
            .limit_from(ms(dice.u64(..50_000)), dice.u64(200..5000));
        let mut limiter = Limiter::new([quota.clone()]);
        let mut now = Duration::ZERO;
        for _ in 0..200 {
            let tokens = Tokens::new(dice.u64(..50), dice.u64(..50));
            now += limiter.wait(now, tokens).unwrap();
            let just_before = now.saturating_sub(Duration::from_nanos(2));
            let mut early = limiter.clone();
            limiter
                .admit(now, tokens)
                .unwrap_or_else(|error| panic!("{quota:?}: {error:?}"));
            if early.wait(Duration::ZERO, tokens) != Some(Duration::ZERO) {
                assert!(early.admit(just_before, tokens).is_err(), "{quota:?}");
            }
        }
    }
}
