//! Runs the service on loopback, against a simulated provider: `service [PORT]`.

use std::net::Ipv4Addr;
use std::time::Duration;

use leeway_testkit::Quota;
use tokio::net::TcpListener;
use tower::BoxError;
use tower_leeway::Provider;

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .init();
    let port = std::env::args()
        .nth(1)
        .map_or(Ok(3000), |port| port.parse());
    let port = port.map_err(|_| "the only argument is a port, such as 3000")?;

    let simulated = leeway_testkit::Upstream::openai()
        .key("upstream-key")
        .quota(Quota::per_minute(20))
        .latency(Duration::from_millis(200))
        .serve();
    let provider =
        Provider::new("simulated", format!("{}/v1", simulated.url())).bearer("upstream-key");
    let customers = [("key-1", "first"), ("key-2", "second")];
    let app = service::app(
        provider,
        customers
            .map(|(key, name)| (key.into(), name.into()))
            .into(),
    )?;

    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await?;
    println!(
        "Listening on http://{}. The keys are key-1 and key-2.",
        listener.local_addr()?
    );
    Ok(axum::serve(listener, app).await?)
}
