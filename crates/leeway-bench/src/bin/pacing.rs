//! Scores pacing against the ideal schedule, over seeded cases on the paused clock.

use std::collections::BTreeSet;
use std::path::PathBuf;

use clap::Parser;
use leeway_bench::simulation::{Case, Contender, Score, Selection, Summary, chart, play};

/// Scores pacing against the ideal schedule, over seeded cases on the paused clock.
#[derive(Parser)]
struct Args {
    #[command(flatten)]
    selection: Selection,
    /// Draw two to five providers with outages, and run tower-leeway alone.
    #[arg(long)]
    routed: bool,
    /// Leave out the other libraries.
    #[arg(long)]
    alone: bool,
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
    let cases = args.selection.cases(draw, |case| case);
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
    let selection = &args.selection;
    selection.print_worst(&mut ours, |(_, score)| score.efficiency, describe);
    selection.print_worst(&mut ours, |(_, score)| -score.rejected, describe);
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

fn describe((case, score): &(&Case, Score)) -> String {
    format!(
        "seed {}: rate {:.1}%, rejected {:.1}%, lost {}, ideal {:.0?}: {case}",
        case.seed,
        100.0 * score.efficiency,
        100.0 * score.rejected,
        score.lost,
        score.ideal,
    )
}
