//! One call at a time through each interface, in turns with the same client without the stack.

use std::time::Duration;

use axum::Router;
use axum::serve::ListenerExt;
use bytes::Bytes;
use http::{Request, Response, StatusCode};
use http_body_util::{BodyExt, Full};
use tokio::net::TcpListener;
use tokio::time::Instant;
use tower::util::BoxCloneSyncService;
use tower::{BoxError, Layer, Service, ServiceExt};
use tower_leeway::clients::ReqwestClient;
use tower_leeway::{Body, LeewayLayer, Profile};

use crate::program::Program;
use crate::traffic::{chat, client, drain, percentile, prompt};

/// A name, the prompt's bytes, and the number of calls.
const SIZES: [(&str, usize, usize); 3] = [
    ("1 KB", 1000, 5000),
    ("100 KB", 100_000, 3000),
    ("5 MB", 5_000_000, 200),
];

type Caller = BoxCloneSyncService<Request<Full<Bytes>>, Response<Body>, BoxError>;

pub(crate) async fn run(origin: &str) -> Result<(), BoxError> {
    let stack = || LeewayLayer::new(Profile::Llm);
    let hyper = || erase(client());
    let stacked_hyper = || erase(stack().layer(client()));
    let builder = || reqwest::Client::builder().no_proxy();
    let reqwest = erase(builder().build()?.map_response(Response::from).map_request(
        |request: Request<Full<Bytes>>| {
            reqwest::Request::try_from(request.map(reqwest::Body::wrap)).expect("a valid URL")
        },
    ));
    let stacked_reqwest = erase(
        ReqwestClient::new(stack(), builder())?
            .map_request(|request: Request<Full<Bytes>>| request.map(Body::new)),
    );
    let axum = serve(hyper(), origin).await?;
    let stacked_axum = serve(stacked_hyper(), origin).await?;
    let gateway = Program::start(origin, "")?;
    let pairs = [
        ("hyper", [(hyper(), origin), (stacked_hyper(), origin)]),
        ("reqwest", [(reqwest, origin), (stacked_reqwest, origin)]),
        ("axum", [(hyper(), &axum), (hyper(), &stacked_axum)]),
        ("gateway", [(hyper(), origin), (hyper(), &gateway.url)]),
    ];
    println!("median µs         without      with     added");
    for (interface, pair) in pairs {
        for (size, bytes, calls) in SIZES {
            let body = prompt("gpt-4o", bytes);
            let mut times = [Vec::new(), Vec::new()];
            for _ in 0..calls {
                for ((caller, base), times) in pair.iter().zip(&mut times) {
                    times.push(time(caller, chat(base, "").body(body.clone())?).await?);
                }
            }
            let [without, with] = times.map(|mut times| percentile(&mut times, 50));
            let added = with - without;
            println!("{interface:8} {size:6} {without:9.1} {with:9.1} {added:9.1}");
        }
    }
    Ok(())
}

async fn time(caller: &Caller, request: Request<Full<Bytes>>) -> Result<Duration, BoxError> {
    let start = Instant::now();
    match drain(caller.clone().oneshot(request).await?).await? {
        (200, _) => Ok(start.elapsed()),
        (status, _) => Err(format!("a call got {status}").into()),
    }
}

fn erase<S, B>(service: S) -> Caller
where
    S: Service<Request<Full<Bytes>>, Response = Response<B>, Error: Into<BoxError>, Future: Send>,
    S: Clone + Send + Sync + 'static,
    B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    let service = service.map_response(|response: Response<B>| response.map(Body::new));
    Caller::new(service.map_err(Into::into))
}

/// An axum server whose handler passes each call on through `caller`. Returns its base URL.
async fn serve(caller: Caller, origin: &str) -> Result<String, BoxError> {
    let origin = origin.to_owned();
    let router = Router::new().fallback(async move |body: axum::body::Body| {
        let reply = async {
            let body = body.collect().await?.to_bytes();
            caller.oneshot(chat(&origin, "").body(body.into())?).await
        };
        reply.await.map_err(|_| StatusCode::BAD_GATEWAY)
    });
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}", listener.local_addr()?);
    let listener = listener.tap_io(|stream| stream.set_nodelay(true).expect("a TCP socket"));
    tokio::spawn(axum::serve(listener, router).into_future());
    Ok(url)
}
