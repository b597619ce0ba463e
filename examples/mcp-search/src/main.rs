//! An MCP server, over stdio, with one web search tool that fails over between the engines whose
//! keys are in the environment. See `docs/search.md`.

mod allowance;
mod server;
mod settings;

use std::process::ExitCode;

use rmcp::ServiceExt;
use tower::{BoxError, Layer};
use tower_leeway::HttpClient;
use tower_leeway::search::{self, SearchClient};

use allowance::Allowance;
use server::SearchServer;
use settings::Settings;

async fn serve() -> Result<(), BoxError> {
    let settings = Settings::read(|name| std::env::var(name).ok())?;
    let stack = search::stack(settings.engines)?.layer(HttpClient::new()?);
    let allowance = Allowance::new(settings.budget, settings.period);
    let server = SearchServer::new(SearchClient::new(stack), allowance);
    server
        .serve(rmcp::transport::stdio())
        .await?
        .waiting()
        .await?;
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    match serve().await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("mcp-search: {error}");
            ExitCode::FAILURE
        }
    }
}
