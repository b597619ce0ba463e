//! `ReqwestClient::openai` makes the SDK's client.

use async_openai::config::OpenAIConfig;
use async_openai::types::chat::{
    ChatCompletionRequestUserMessage, CreateChatCompletionRequestArgs,
};
use leeway_testkit::Upstream;
use tower::BoxError;
use tower_leeway::clients::ReqwestClient;
use tower_leeway::{Budget, LeewayLayer, Profile};

/// Gets through a 429, and then prints the advice for a spent budget.
pub async fn run() -> Result<(), BoxError> {
    let server = Upstream::openai().script([429]).serve();
    let config = OpenAIConfig::new()
        .with_api_base(server.url())
        .with_api_key("key");

    let http = ReqwestClient::new(LeewayLayer::new(Profile::Llm), reqwest::Client::builder())?;
    let client = http.openai(config);

    let request = CreateChatCompletionRequestArgs::default()
        .model("gpt-4o")
        .messages([ChatCompletionRequestUserMessage::from("Hello").into()])
        .build()?;
    let agent = async {
        let reply = client.chat().create(request.clone()).await?;
        println!("{:?}", reply.choices[0].message.content);
        if let Err(error) = client.chat().create(request).await {
            println!("{error}");
        }
        Ok(())
    };
    Budget::calls(1).scope(agent).await
}
