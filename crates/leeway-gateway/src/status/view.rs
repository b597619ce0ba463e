//! A gateway's status, laid out for a terminal.

use std::time::Duration;

use console::style;
use tower_leeway::Money;
use tower_leeway::concurrency::{ConcurrencyStatus, LimitCause};
use tower_leeway::failover::BreakerState;
use tower_leeway::fleet::{FleetState, FleetStatus};
use tower_leeway::monitor::{Figures, Snapshot};
use tower_leeway::rate::{QuotaLevel, QuotaStatus};
use tower_leeway::reading::Unit;

use super::Status;
use crate::table::{self, name};

const GAUGE_CELLS: usize = 20;

pub(super) fn render(status: &Status) -> String {
    let routes = status.routes.iter().map(|(path, snapshot)| {
        let heading = format!(
            "{}  {}\n",
            style(name(path)).bold(),
            totals(&snapshot.total)
        );
        let quotas: String = snapshot.quotas.iter().map(quota).collect();
        let slots: String = snapshot
            .concurrency_limits
            .iter()
            .map(concurrency)
            .collect();
        format!("{heading}\n{}{quotas}{slots}", providers(snapshot))
    });
    let shared = status
        .routes
        .values()
        .find_map(|route| route.fleet.as_ref());
    routes
        .chain(shared.map(fleet))
        .collect::<Vec<_>>()
        .join("\n")
}

fn fleet(status: &FleetStatus) -> String {
    let cause = status.last_error.as_deref().map(name).unwrap_or_default();
    let state = match status.state {
        FleetState::Up => style("up".to_owned()).green(),
        FleetState::Connecting => style("connecting".to_owned()).yellow(),
        FleetState::Down => style(format!("down ({cause})")).red(),
    };
    let (round_trips, outages) = (number(status.round_trips), number(status.outages));
    let server = name(&status.server);
    format!("Redis at {server}: {state}, {round_trips} round trips, {outages} outages\n")
}

fn totals(total: &Figures) -> String {
    let counts = [
        (total.successes, "served"),
        (total.cache_hits + total.shared_replies, "cached or shared"),
        (total.retries, "retries"),
    ];
    let failures = (total.failure_reasons.iter()).map(|(reason, count)| (*count, reason.as_str()));
    let mut parts = vec![format!("{} calls", number(total.calls))];
    parts.extend(
        (counts
            .into_iter()
            .chain(failures)
            .filter(|(count, _)| *count > 0))
        .map(|(count, what)| format!("{} {}", number(count), what.replace('_', " "))),
    );
    parts.join(", ")
}

fn providers(snapshot: &Snapshot) -> String {
    let heading = [
        "provider", "breaker", "sent", "429s", "errors", "p50", "p99", "tokens", "cost",
    ];
    let mut rows = vec![heading.map(|title| style(title).dim().to_string())];
    let unused = Figures::default();
    for breaker in &snapshot.breakers {
        let figures = snapshot.providers.get(&breaker.provider).unwrap_or(&unused);
        let latency = |share| {
            figures
                .attempt_latency
                .quantile(share)
                .map_or("-".into(), time)
        };
        let state = match breaker.state {
            BreakerState::Closed => style("closed").green(),
            BreakerState::HalfOpen => style("half-open").yellow(),
            BreakerState::Open => style("open").red(),
        };
        let cost = Some(figures.cost()).filter(|cost| *cost > Money::ZERO);
        rows.push([
            name(&breaker.provider),
            state.to_string(),
            number(figures.attempts),
            number(figures.rate_limit_hits),
            number(figures.provider_errors),
            latency(0.5),
            latency(0.99),
            number(figures.input_tokens.saturating_add(figures.output_tokens)),
            cost.map_or("-".into(), |cost| {
                let mark = if figures.estimated_cost_billionths > 0 {
                    "~"
                } else {
                    ""
                };
                format!("{mark}{}", table::cost(cost.as_nanos()))
            }),
        ]);
    }
    table::render(&rows, 2, "  ")
}

fn quota(quota: &QuotaStatus) -> String {
    let names = [
        Some(&quota.provider),
        quota.model.as_ref(),
        quota.resource.as_ref(),
    ];
    let names: Vec<_> = names.into_iter().flatten().map(|text| name(text)).collect();
    let mut lines = vec![format!(
        "\n  {}  {} in flight, {} waiting",
        style(names.join(" / ")).bold(),
        quota.in_flight,
        quota.waiting
    )];
    lines.extend(quota.levels.iter().map(level));
    if let Some(rate) = quota.unreported_per_second {
        lines.push(format!(
            "an unreported limit, measured at {rate:.1} calls a second"
        ));
    }
    if let Some(pause) = quota.paused_for {
        let cause = if quota.credit_spent {
            "credit spent"
        } else {
            "rate limited"
        };
        lines.push(
            style(format!("{cause}: paused for {}", time(pause)))
                .red()
                .to_string(),
        );
    }
    if lines.len() == 1 {
        lines.push(style("no rate limit seen").dim().to_string());
    }
    lines.join("\n    ") + "\n"
}

fn concurrency(status: &ConcurrencyStatus) -> String {
    let names = [&status.provider].into_iter().chain(&status.model);
    let names: Vec<_> = names.map(|text| name(text)).collect();
    let limit = status.limit;
    let finding = match (status.cause, status.fleet_limit) {
        (LimitCause::ModelLoading, _) => style("the model is loading").yellow().to_string(),
        (LimitCause::SilentQueue, _) => {
            format!("calls at once: {limit}, as the server queues any more")
        }
        (_, Some(total)) => {
            format!("calls at once: {limit}, of the {total} that the fleet may have")
        }
        (_, None) => format!("calls at once: {limit}, as the provider rejects any more"),
    };
    format!(
        "\n  {}  {} open, {} waiting for a slot\n    {finding}\n",
        style(names.join(" / ")).bold(),
        status.in_flight,
        status.waiting
    )
}

fn level(level: &QuotaLevel) -> String {
    let unit = match level.unit {
        Unit::Requests => "requests",
        Unit::InputTokens => "tokens in",
        Unit::OutputTokens => "tokens out",
        _ => "tokens",
    };
    let remaining = number(level.remaining);
    let Some(limit) = level.limit else {
        return format!("{unit:10}  {remaining} left");
    };
    let refill = match level.remaining < limit {
        true => format!(", full in {}", time(level.resets_in)),
        false => String::new(),
    };
    let gauge = gauge(level.remaining as f64 / limit as f64);
    format!(
        "{unit:10}  {gauge}  {remaining} of {} left{refill}",
        number(limit)
    )
}

fn gauge(share: f64) -> String {
    let filled = ((share * GAUGE_CELLS as f64).ceil() as usize).min(GAUGE_CELLS);
    let left = style("█".repeat(filled));
    let left = match share {
        ..0.1 => left.red(),
        ..0.3 => left.yellow(),
        _ => left.green(),
    };
    format!("{left}{}", style("░".repeat(GAUGE_CELLS - filled)).dim())
}

fn number(count: u64) -> String {
    match count {
        ..100_000 => count.to_string(),
        100_000..1_000_000 => format!("{}k", count / 1000),
        1_000_000..1_000_000_000 => format!("{:.1}M", count as f64 / 1e6),
        _ => format!("{:.1}G", count as f64 / 1e9),
    }
}

fn time(time: Duration) -> String {
    let seconds = time.as_secs_f64();
    match seconds {
        ..1.0 => format!("{:.0}ms", seconds * 1000.0),
        ..120.0 => format!("{seconds:.1}s"),
        ..7200.0 => format!("{:.0}min", seconds / 60.0),
        _ => format!("{:.0}h", seconds / 3600.0),
    }
}

#[cfg(test)]
mod tests;
