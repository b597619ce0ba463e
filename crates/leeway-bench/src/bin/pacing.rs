//! Scores pacing against the ideal schedule, over seeded cases on the paused clock.

use std::collections::BTreeSet;
use std::path::PathBuf;

use clap::Parser;
use leeway_bench::simulation::{Case, Contender, Score, Summary, chart, play};

/// Scores pacing against the ideal schedule, over seeded cases on the paused clock.
#[derive(Parser)]
struct Args {
    /// The seed of the first case.
    #[arg(long, default_value_t = 20_000)]
    seed: u64,
    /// How many seeds to draw cases from.
    #[arg(long, default_value_t = 400)]
    cases: u64,
    /// Draw two to five providers with outages, and run tower-leeway alone.
    #[arg(long)]
    routed: bool,
    /// Leave out the other libraries.
    #[arg(long)]
    alone: bool,
    /// Keep only the cases whose description holds this text.
    #[arg(long, default_value = "")]
    only: String,
    /// Keep only the cases with at most this many calls.
    #[arg(long)]
    most_calls: Option<usize>,
    /// List this many of the slowest cases, and as many of the most rejected.
    #[arg(long, default_value_t = 0)]
    worst: usize,
    /// Draw the chart into this SVG file.
    #[arg(long)]
    chart: Option<PathBuf>,
}

fn main() -> std::io::Result<()> {
    let args = Args::parse();
    let draw = if args.routed {
        Case::routed
    } else {
        Case::single
    };
    let mut cases: Vec<_> = (args.seed..).take(args.cases as usize).map(draw).collect();
    cases.retain(|case| case.to_string().contains(&args.only));
    cases.retain(|case| args.most_calls.is_none_or(|most| case.calls() <= most));
    println!(
        "{} calls\n\n{}",
        cases.iter().map(Case::calls).sum::<usize>(),
        Summary::HEADING
    );

    let contenders = if args.alone || args.routed {
        &Contender::ALL[..1]
    } else {
        &Contender::ALL
    };
    let (mut results, mut ours) = (Vec::new(), Vec::new());
    for &contender in contenders {
        let scores: Vec<_> = cases
            .iter()
            .map(|case| (case, play(case, contender)))
            .collect();
        let summary = Summary::of(scores.iter().map(|(_, score)| *score));
        let (name, told) = contender.label();
        println!("| {name}, {told} | {summary}");
        results.push((contender, summary));
        if contender == Contender::Leeway {
            ours = scores;
        }
    }
    if !args.routed {
        print_families(&ours);
    }
    print_worst(&mut ours, args.worst, |score| score.efficiency);
    print_worst(&mut ours, args.worst, |score| -score.rejected);
    args.chart
        .map_or(Ok(()), |path| std::fs::write(path, chart(&results)))
}

fn print_families(scores: &[(&Case, Score)]) {
    println!("\ntower-leeway by kind of limit\n\n{}", Summary::HEADING);
    for family in scores
        .iter()
        .map(|(case, _)| case.family())
        .collect::<BTreeSet<_>>()
    {
        let members = scores.iter().filter(|(case, _)| case.family() == family);
        println!(
            "| {family} | {}",
            Summary::of(members.map(|(_, score)| *score))
        );
    }
}

fn print_worst(scores: &mut [(&Case, Score)], count: usize, merit: fn(&Score) -> f64) {
    scores.sort_by(|(_, one), (_, other)| merit(one).total_cmp(&merit(other)));
    for (rank, (case, score)) in scores.iter().take(count).enumerate() {
        println!(
            "{}seed {}: rate {:.1}%, rejected {:.1}%, lost {}, ideal {:.0?}: {case}",
            if rank == 0 { "\n" } else { "" },
            case.seed,
            100.0 * score.efficiency,
            100.0 * score.rejected,
            score.lost,
            score.ideal,
        );
    }
}
