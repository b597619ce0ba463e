//! `ReqwestClient` takes the place of `reqwest::Client`.

use leeway_testkit::Upstream;
use tower::BoxError;
use tower_leeway::clients::ReqwestClient;
use tower_leeway::{LeewayLayer, Profile, Provider, ProviderFailoverLayer, Report};

/// Fails over on a 429, and prints the attempts.
pub async fn run() -> Result<(), BoxError> {
    let main = Upstream::openai().script([429]).serve();
    let backup = Upstream::openai().key("backup-key").serve();

    let stack = LeewayLayer::new(Profile::Generic).failover(ProviderFailoverLayer::new([
        Provider::new("main", main.url()),
        Provider::new("backup", backup.url()).bearer("backup-key"),
    ])?);
    let client = ReqwestClient::new(stack, reqwest::Client::builder())?;

    let request = client.get(main.url()).bearer_auth("main-key");
    let response = request.send().await?.error_for_status()?;
    let report = response.extensions().get::<Report>().ok_or("no report")?;
    for attempt in report.attempts() {
        println!("{attempt}");
    }
    Ok(())
}
