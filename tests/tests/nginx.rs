//! The stack against a limiter that we did not write: nginx's `limit_req`, which rejects with no
//! hint and reports nothing.

use std::net::TcpListener;
use std::process::{Child, Command};

use futures_util::{StreamExt, stream};
use http::Request;
use http_body_util::BodyExt;
use leeway_testkit::{Server, Upstream};
use leeway_tests::ms;
use tempfile::TempDir;
use tokio::net::TcpStream;
use tokio::time::sleep;
use tower::{Layer, ServiceExt};
use tower_leeway::{Body, HttpClient, LeewayLayer, Report};

const CALLS: usize = 400;
const WORKERS: usize = 50;

struct Nginx {
    process: Child,
    port: u16,
    _directory: TempDir,
}

impl Nginx {
    /// Starts nginx in front of `origin`, allowing 50 requests a second and answering the rest with
    /// `status`.
    async fn start(origin: &Server, status: u16) -> Self {
        let port = TcpListener::bind("127.0.0.1:0")
            .unwrap()
            .local_addr()
            .unwrap()
            .port();
        let temp_paths = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|kind| format!("{kind}_temp_path {kind};"))
            .concat();
        let config = format!(
            "daemon off; master_process off; pid nginx.pid; error_log stderr crit;
             events {{}}
             http {{
                 access_log off; {temp_paths}
                 limit_req_zone $binary_remote_addr zone=api:1m rate=50r/s;
                 server {{
                     listen 127.0.0.1:{port};
                     limit_req zone=api burst=10 nodelay;
                     limit_req_status {status};
                     location / {{ proxy_pass {}; }}
                 }}
             }}",
            origin.url()
        );
        let directory = tempfile::tempdir().unwrap();
        std::fs::write(directory.path().join("nginx.conf"), config).unwrap();
        let process = Command::new("nginx")
            .args(["-e", "stderr", "-c", "nginx.conf", "-p"])
            .arg(directory.path())
            .spawn()
            .expect("nginx is on the PATH");
        let mut nginx = Self {
            process,
            port,
            _directory: directory,
        };
        while TcpStream::connect(("127.0.0.1", port)).await.is_err() {
            assert_eq!(
                nginx.process.try_wait().unwrap(),
                None,
                "nginx did not start"
            );
            sleep(ms(20)).await;
        }
        nginx
    }
}

impl Drop for Nginx {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

/// Sends the batch through the default stack. Returns how many calls were lost, and how many
/// sends nginx rejected.
async fn run_batch(status: u16) -> (usize, usize) {
    let origin = Upstream::silent().latency(ms(50)).serve();
    let nginx = Nginx::start(&origin, status).await;
    let client = LeewayLayer::default().layer(HttpClient::new().unwrap());
    let call = async |number| {
        let path = format!("/items/{number}");
        let request = Request::get(format!("http://127.0.0.1:{}{path}", nginx.port));
        let response = client
            .clone()
            .oneshot(request.body(Body::empty()).unwrap())
            .await
            .unwrap();
        let attempts = Report::of(&response).unwrap().attempts();
        let rejected = attempts
            .iter()
            .filter(|attempt| attempt.status().is_some_and(|s| s == status));
        let body = response.into_body().collect().await.unwrap().to_bytes();
        let is_own = String::from_utf8_lossy(&body).contains(&format!("\"{path}\""));
        (usize::from(!is_own), rejected.count())
    };
    let outcomes = stream::iter(0..CALLS).map(call).buffer_unordered(WORKERS);
    let (lost, rejected) = outcomes
        .fold((0, 0), async |sum, one| (sum.0 + one.0, sum.1 + one.1))
        .await;
    println!(
        "status {status}: {lost} lost and {rejected} rejected in {:?}",
        origin.elapsed()
    );
    assert_eq!(origin.accepted(), CALLS - lost);
    (lost, rejected)
}

#[tokio::test]
#[ignore = "needs nginx"]
async fn a_batch_completes_against_limit_req() {
    let (lost, rejected) = run_batch(429).await;
    assert_eq!(lost, 0);
    assert!(
        (1..CALLS / 4).contains(&rejected),
        "{rejected} sends were rejected"
    );
}

#[tokio::test]
#[ignore = "needs nginx"]
async fn a_batch_completes_when_limit_req_rejects_with_its_default_503() {
    let (lost, rejected) = run_batch(503).await;
    assert_eq!(lost, 0);
    assert!(rejected > 0, "the limit was never reached");
}
