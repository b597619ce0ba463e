//! `ReqwestClient` is an HTTP client for any of rig's providers.

use leeway_testkit::Upstream;
use rig_core::providers::openai::OpenAIConfig;
use tower::BoxError;
use tower_leeway::clients::ReqwestClient;
use tower_leeway::{Budget, LeewayLayer, Profile};

/// Gets through a 429, and then prints the advice for a spent budget.
pub async fn run() -> Result<(), BoxError> {
    let server = Upstream::openai().script([429]).serve();
    let openai = OpenAIConfig::new("key")
        .with_base_url(server.url())
        .client();

    let http = ReqwestClient::new(LeewayLayer::new(Profile::Llm), reqwest::Client::builder())?;
    let model = openai.with_http(http).chat("gpt-4o");

    let agent = async {
        println!("{}", model.call("Hello").await?.text());
        if let Err(error) = model.call("Hello again").await {
            println!("{error}");
        }
        Ok(())
    };
    Budget::calls(1).scope(agent).await
}
