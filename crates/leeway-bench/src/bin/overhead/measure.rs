//! Runs one case: the bare service, ours and the rival in turn, round after round.

use std::hint::black_box;
use std::pin::pin;

use http_body_util::BodyExt;
use tower::{Service, ServiceExt};

use crate::traffic::{Call, Caller};

#[cfg(not(feature = "allocations"))]
pub(crate) const HEADING: &str = "Time added";
#[cfg(feature = "allocations")]
pub(crate) const HEADING: &str = "Allocations added";

pub(crate) trait Contender: Service<Call> + Clone + Send + Sync + 'static {}

impl<S: Service<Call> + Clone + Send + Sync + 'static> Contender for S {}

/// Makes so many calls on this thread, and returns what they cost in all.
pub(crate) type Runner = Box<dyn Fn(&Caller, u32) -> f64 + Sync>;

pub(crate) struct Case {
    pub(crate) name: String,
    pub(crate) caller: Caller,
    pub(crate) calls: u32,
    pub(crate) threads: u32,
    pub(crate) bare: Runner,
    pub(crate) ours: Runner,
    pub(crate) rival: Option<Runner>,
}

pub(crate) fn runtime() -> tokio::runtime::Runtime {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .build();
    runtime.expect("a runtime starts")
}

pub(crate) fn runner<B: http_body::Body>(
    service: impl Contender<Response = http::Response<B>>,
) -> Runner {
    Box::new(move |caller, calls| {
        let (runtime, mut service) = (runtime(), service.clone());
        let traffic = async {
            for _ in 0..calls {
                let Ok(ready) = service.ready().await else {
                    panic!("the service failed")
                };
                let Ok(response) = ready.call(caller.request()).await else {
                    panic!("the call failed")
                };
                assert!(response.status().is_success());
                let mut body = pin!(response.into_body());
                while let Some(frame) = body.frame().await {
                    assert!(black_box(frame).is_ok());
                }
            }
        };
        cost(|| runtime.block_on(traffic))
    })
}

/// In nanoseconds.
#[cfg(not(feature = "allocations"))]
fn cost(work: impl FnOnce()) -> f64 {
    let start = tokio::time::Instant::now();
    work();
    start.elapsed().as_nanos() as f64
}

#[cfg(feature = "allocations")]
fn cost(work: impl FnOnce()) -> f64 {
    allocation_counter::measure(work).count_total as f64
}

pub(crate) fn show(figure: f64) -> String {
    match cfg!(feature = "allocations") {
        true => format!("{figure:.1}"),
        false => format!("{:.2} µs", figure / 1000.0),
    }
}

/// What our stack and the rival's add to each call.
pub(crate) fn added(case: &Case, rounds: u32) -> (f64, Option<f64>) {
    let runners = [Some(&case.bare), Some(&case.ours), case.rival.as_ref()];
    let mut costs = [const { Vec::new() }; 3];
    for _ in 0..rounds {
        for (runner, costs) in runners.into_iter().zip(&mut costs) {
            costs.extend(runner.map(|runner| per_call(case, runner)));
        }
    }
    // Noise only slows one thread down. With two it may also keep them apart, which flatters both.
    let rank = if case.threads == 1 {
        0
    } else {
        rounds as usize / 2
    };
    let [bare, ours, rival] = costs.map(|mut costs| {
        costs.sort_by(f64::total_cmp);
        costs.get(rank).copied()
    });
    let added = |cost: Option<f64>| Some(cost? - bare?);
    (added(ours).unwrap_or(f64::NAN), added(rival))
}

fn per_call(case: &Case, runner: &Runner) -> f64 {
    let total: f64 = std::thread::scope(|scope| {
        let work = || runner(&case.caller.apart(), case.calls);
        let threads: Vec<_> = (0..case.threads).map(|_| scope.spawn(work)).collect();
        threads
            .into_iter()
            .map(|thread| thread.join().expect("the case runs"))
            .sum()
    });
    total / f64::from(case.calls * case.threads)
}
