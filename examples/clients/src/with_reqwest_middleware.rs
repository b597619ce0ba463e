//! `LeewayMiddleware` is one more middleware in the chain.

use leeway_testkit::Upstream;
use tower::BoxError;
use tower_leeway::clients::{LeewayMiddleware, middleware_chain};
use tower_leeway::{LeewayLayer, Profile, Report};

/// Gets through a 429, and has the same search answered from the cache.
pub async fn run() -> Result<(), BoxError> {
    let server = Upstream::openai().script([429]).serve();

    let client = middleware_chain(reqwest::Client::builder())?
        .with(LeewayMiddleware::new(LeewayLayer::new(Profile::Search)).account("main"))
        .build();

    for _ in 0..2 {
        let request = client.get(format!("{}/search?q=tower", server.url()));
        let response = request.send().await?.error_for_status()?;
        let report = response.extensions().get::<Report>().ok_or("no report")?;
        println!(
            "{}, {} sends",
            report.source().as_str(),
            report.attempts().len()
        );
    }
    Ok(())
}
