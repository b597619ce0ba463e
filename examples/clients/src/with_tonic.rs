//! `GrpcChannel` takes the place of tonic's `Channel`.

use tonic::transport::{Endpoint, Server, server::TcpIncoming};
use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};
use tower::BoxError;
use tower_leeway::clients::GrpcChannel;
use tower_leeway::{Budget, LeewayLayer};

/// Makes a call, and then prints the status for a spent budget.
pub async fn run() -> Result<(), BoxError> {
    let listener = TcpIncoming::bind(([127, 0, 0, 1], 0).into())?;
    let endpoint = Endpoint::new(format!("http://{}", listener.local_addr()?))?;
    let (_reporter, health) = tonic_health::server::health_reporter();
    tokio::spawn(Server::builder().serve_with_incoming(health, listener));

    let mut client = HealthClient::new(GrpcChannel::new(LeewayLayer::default(), endpoint));

    let run = async {
        let reply = client.check(HealthCheckRequest::default()).await?;
        println!("{:?}", reply.into_inner().status());
        if let Err(status) = client.check(HealthCheckRequest::default()).await {
            println!("{:?}: {}", status.code(), status.message());
        }
        Ok(())
    };
    Budget::calls(1).scope(run).await
}
