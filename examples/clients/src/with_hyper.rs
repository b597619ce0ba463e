//! hyper's client is a tower service, so the layer goes straight on it.

use bytes::Bytes;
use http::Request;
use http_body_util::Full;
use hyper_util::{client::legacy::Client, rt::TokioExecutor};
use leeway_testkit::Upstream;
use tower::{BoxError, Layer, ServiceExt};
use tower_leeway::{LeewayLayer, Profile, Report};

/// Gets through a 429, and prints the attempts.
pub async fn run() -> Result<(), BoxError> {
    let server = Upstream::openai().script([429]).serve();

    let client = Client::builder(TokioExecutor::new()).build_http::<Full<Bytes>>();
    let client = LeewayLayer::new(Profile::Generic).layer(client);

    let request = Request::get(server.url()).body(Full::default())?;
    let response = client.oneshot(request).await?;
    for attempt in Report::of(&response).ok_or("no report")?.attempts() {
        println!("{attempt}");
    }
    Ok(())
}
