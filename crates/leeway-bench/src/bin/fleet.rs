//! Scores a fleet that shares one quota, and counts its round trips to Redis.

use std::collections::BTreeMap;
use std::time::Duration;

use clap::Parser;
use http::Request;
use leeway_bench::simulation::{FleetCase, Score, Selection, Sharing, Summary, quantile};
use leeway_testkit::{Quota, RedisServer, Upstream};
use tokio::task::JoinSet;
use tokio::time::Instant;
use tower::{Layer, ServiceExt};
use tower_leeway::{Body, Fleet, LeewayLayer, Profile};

/// Scores a fleet that shares one quota, over seeded cases on the paused clock.
#[derive(Parser)]
#[command(mut_arg("cases", |cases| cases.default_value("200")))]
struct Args {
    #[command(flatten)]
    selection: Selection,
    /// Start a redis-server, and count round trips to it on the real clock instead.
    #[arg(long)]
    redis: bool,
}

struct Played {
    case: FleetCase,
    shared: Score,
    round_trips: f64,
    unshared: Score,
    single: Score,
}

fn main() -> std::io::Result<()> {
    let args = Args::parse();
    if args.redis {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        runtime.block_on(count_round_trips());
        return Ok(());
    }
    let cases = args.selection.cases(FleetCase::new, |fleet| &fleet.case);
    let mut results: Vec<_> = cases.into_iter().map(play).collect();

    let calls: usize = results.iter().map(|played| played.case.case.calls()).sum();
    println!("{calls} calls\n\n{}", Summary::HEADING);
    let summary = |score: fn(&Played) -> Score| Summary::of(results.iter().map(score));
    println!(
        "| Fleet with the ledger | {}",
        summary(|played| played.shared)
    );
    println!("| Fleet without it | {}", summary(|played| played.unshared));
    println!("| One process | {}", summary(|played| played.single));
    print_groups(&results, |case| match case.processes {
        ..10 => "2 to 9 processes",
        10..50 => "10 to 49 processes",
        _ => "50 to 200 processes",
    });
    print_groups(&results, |case| case.case.family());

    let merits: [fn(&Played) -> f64; 3] = [
        |played| played.shared.efficiency - played.single.efficiency,
        |played| played.single.rejected - played.shared.rejected,
        |played| -played.round_trips,
    ];
    for merit in merits {
        args.selection.print_worst(&mut results, merit, describe);
    }
    Ok(())
}

fn play(case: FleetCase) -> Played {
    let (shared, round_trips) = case.play(Sharing::Ledger);
    Played {
        shared,
        round_trips,
        unshared: case.play(Sharing::Nothing).0,
        single: case.play(Sharing::Process).0,
        case,
    }
}

fn print_groups(results: &[Played], group_of: fn(&FleetCase) -> &'static str) {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for played in results {
        groups
            .entry(group_of(&played.case))
            .or_default()
            .push(played);
    }
    let heading =
        Summary::HEADING.replace('\n', " Round trips, median | Round trips, worst 5% |\n");
    println!("\n{heading}--:|--:|");
    for (group, members) in groups {
        let mut trips: Vec<_> = members.iter().map(|played| played.round_trips).collect();
        trips.sort_by(f64::total_cmp);
        let at = |share| quantile(&trips, share);
        let summary = Summary::of(members.iter().map(|played| played.shared));
        println!("| {group} | {summary} {:.2} | {:.2} |", at(0.5), at(0.95));
    }
}

/// A single process's figures are in brackets.
fn describe(played: &Played) -> String {
    format!(
        "seed {}: rate {:.1}% ({:.1}%), rejected {:.1}% ({:.1}%), lost {}, trips {:.2}: {}",
        played.case.case.seed,
        100.0 * played.shared.efficiency,
        100.0 * played.single.efficiency,
        100.0 * played.shared.rejected,
        100.0 * played.single.rejected,
        played.shared.lost,
        played.round_trips,
        played.case,
    )
}

/// Eight connections with ten callers each, for fifteen seconds. Heartbeats count too.
async fn count_round_trips() {
    let redis = RedisServer::start();
    println!("| Quota | Calls | Rejected | Round trips a call |\n|---|--:|--:|--:|");
    let quotas = [
        ("plenty", Quota::per_minute(1_000_000)),
        ("scarce", Quota::per_minute(6000).starting_at(10)),
    ];
    for (name, quota) in quotas {
        let provider = Upstream::openai()
            .quota(quota)
            .latency(Duration::from_millis(100));
        let connect = |_| Fleet::builder(&redis.url()).namespace(name).build();
        let fleets: Result<Vec<_>, _> = (0..8).map(connect).collect();
        let fleets = fleets.expect("the URL is valid");
        let end = Instant::now() + Duration::from_secs(15);
        let mut callers = JoinSet::new();
        for fleet in &fleets {
            // The cache makes round trips of its own.
            let stack = LeewayLayer::new(Profile::Generic)
                .cache(None)
                .fleet(fleet.clone());
            for service in vec![stack.layer(provider.clone()); 10] {
                callers.spawn(async move {
                    while Instant::now() < end {
                        let request = Request::post("http://api.test/").body(Body::empty());
                        let request = request.expect("the request is well formed");
                        drop(service.clone().oneshot(request).await);
                    }
                });
            }
        }
        callers.join_all().await;
        let trips: u64 = fleets.iter().map(|fleet| fleet.status().round_trips).sum();
        let (calls, rejected) = (provider.accepted(), provider.rejected());
        println!(
            "| {name} | {calls} | {rejected} | {:.3} |",
            trips as f64 / calls as f64
        );
    }
}
