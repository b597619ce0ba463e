//! Every ordered pair of layers, with no erasure between them to hide a bound.

use std::convert::Infallible;

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::Full;
use leeway_tests::scenarios::Subject;
use leeway_tests::{Part, Setup, Trial, erase};
use tower::{Layer, Service};
use tower_leeway::Body;

/// Compiles only if the stack keeps the caller's body type and the inner service's error type.
fn keeps_types<S: Service<Request<Full<Bytes>>, Response = Response<Body>, Error = Infallible>>(
    _: S,
) {
}

async fn bare(_: Request<Full<Bytes>>) -> Result<Response<String>, Infallible> {
    Ok(Response::default())
}

macro_rules! pairs {
    ($($outer:ident $Outer:ident over $($inner:ident $Inner:ident),+;)+) => {$(
        mod $outer {
            use super::*;
            $(
                #[test]
                fn $inner() {
                    let order = [Part::$Outer, Part::$Inner];
                    let layers = Setup::default().layers(&order);
                    keeps_types(layers.$outer.layer(layers.$inner.layer(tower::service_fn(bare))));

                    let run = |trial: &Trial| {
                        trial.run_on(|layers, upstream| erase(layers.$outer.layer(layers.$inner.layer(upstream))))
                    };
                    Subject { order: &order, run: &run }.all();
                }
            )+
        }
    )+};
}

pairs! {
    cache Cache over retry Retry, failover Failover, budget Budget, rate Rate, concurrency Concurrency;
    retry Retry over cache Cache, failover Failover, budget Budget, rate Rate, concurrency Concurrency;
    failover Failover over cache Cache, retry Retry, budget Budget, rate Rate, concurrency Concurrency;
    budget Budget over cache Cache, retry Retry, failover Failover, rate Rate, concurrency Concurrency;
    rate Rate over cache Cache, retry Retry, failover Failover, budget Budget, concurrency Concurrency;
    concurrency Concurrency over cache Cache, retry Retry, failover Failover, budget Budget, rate Rate;
}
