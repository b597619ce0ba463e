//! Runs the example that the first argument names.

#[tokio::main]
async fn main() -> Result<(), tower::BoxError> {
    leeway_clients::run(&std::env::args().nth(1).unwrap_or_default()).await
}
