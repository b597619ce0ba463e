//! A real `redis-server` on loopback, for tests of shared state.

use std::ffi::OsStr;
use std::net::{Ipv4Addr, TcpListener};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;
use std::{fs, thread};

const SLOTS: usize = 16_384;
const POLL: Duration = Duration::from_millis(20);
const MAX_POLLS: u32 = 3000;

/// A `redis-server` process on a free loopback port, which ends when this is dropped.
///
/// It needs `redis-server` and `redis-cli` on the path, and `openssl` for TLS. Its methods block,
/// and panic on failure.
///
/// ```no_run
/// let mut redis = leeway_testkit::RedisServer::start();
/// let url = redis.url();
/// redis.freeze();
/// redis.restart();
/// assert!(redis.keys().is_empty());
/// ```
#[derive(Debug)]
pub struct RedisServer {
    process: Option<Child>,
    directory: PathBuf,
    port: u16,
    /// The port on which the nodes of a cluster talk to each other.
    bus_port: Option<u16>,
    /// With a password comes TLS.
    password: Option<String>,
}

impl RedisServer {
    /// A plain server that saves nothing by itself.
    pub fn start() -> Self {
        Self::launch(None, false)
    }

    /// A server that needs TLS and this password. Trust its [`authority`](Self::authority).
    pub fn secured(password: &str) -> Self {
        Self::launch(Some(password.to_owned()), false)
    }

    /// A cluster of so many primaries, ready for use.
    pub fn cluster(size: usize) -> Vec<Self> {
        let nodes: Vec<_> = (0..size).map(|_| Self::launch(None, true)).collect();
        let [port, bus_port] = [Some(nodes[0].port), nodes[0].bus_port]
            .map(|port| port.unwrap_or_default().to_string());
        for (index, node) in nodes.iter().enumerate() {
            let [first, last] =
                [index * SLOTS / size, (index + 1) * SLOTS / size - 1].map(|slot| slot.to_string());
            node.command(&["CLUSTER", "ADDSLOTSRANGE", &first, &last]);
            node.command(&["CLUSTER", "MEET", "127.0.0.1", &port, &bus_port]);
        }
        let is_ready = |node: &Self| node.command(&["CLUSTER", "INFO"]).contains("state:ok");
        wait_until("the cluster forms", || nodes.iter().all(is_ready));
        nodes
    }

    /// Its URL, with any password.
    pub fn url(&self) -> String {
        match &self.password {
            Some(password) => format!("rediss://:{password}@127.0.0.1:{}", self.port),
            None => format!("redis://127.0.0.1:{}", self.port),
        }
    }

    /// The PEM file of the authority that signed a secured server's certificate.
    pub fn authority(&self) -> PathBuf {
        self.directory.join("ca.pem")
    }

    /// Runs a command, and returns what `redis-cli` prints.
    pub fn command(&self, words: &[&str]) -> String {
        let mut cli = Command::new("redis-cli");
        cli.args(["-h", "127.0.0.1", "-p", &self.port.to_string()]);
        if let Some(password) = &self.password {
            cli.env("REDISCLI_AUTH", password);
            cli.args(["--tls", "--cacert"]).arg(self.authority());
        }
        let output = cli.args(words).output().expect("redis-cli is installed");
        String::from_utf8_lossy(&output.stdout).trim().to_owned()
    }

    /// Every key on this server.
    pub fn keys(&self) -> Vec<String> {
        let keys = self.command(&["KEYS", "*"]);
        keys.lines().map(str::to_owned).collect()
    }

    /// What a string, list, hash or sorted set holds, as text.
    pub fn value(&self, key: &str) -> String {
        match &*self.command(&["TYPE", key]) {
            "hash" => self.command(&["HGETALL", key]),
            "list" => self.command(&["LRANGE", key, "0", "-1"]),
            "zset" => self.command(&["ZRANGE", key, "0", "-1", "WITHSCORES"]),
            _ => self.command(&["GET", key]),
        }
    }

    /// Ends the process at once.
    pub fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            let _ = process.kill();
            let _ = process.wait();
        }
    }

    /// Starts it anew on the same port: empty, or as it was at the last `SAVE`.
    pub fn restart(&mut self) {
        self.kill();
        wait_until("the port is free again", || self.spawn());
    }

    /// Stops the process, so that connections stay open and nothing is answered.
    pub fn freeze(&self) {
        self.signal("STOP");
    }

    /// Lets a frozen process go on.
    pub fn thaw(&self) {
        self.signal("CONT");
    }

    fn signal(&self, name: &str) {
        let id = self.process.as_ref().expect("the server is running").id();
        self.run("sh", ["-c", &format!("kill -{name} {id}")]);
    }

    fn run(&self, program: &str, arguments: impl IntoIterator<Item: AsRef<OsStr>>) {
        let mut command = Command::new(program);
        let output = command
            .args(arguments)
            .current_dir(&self.directory)
            .output();
        let output = output.unwrap_or_else(|error| panic!("{program}: {error}"));
        assert!(output.status.success(), "{program}: {output:?}");
    }

    fn launch(password: Option<String>, in_cluster: bool) -> Self {
        static NEXT: AtomicU32 = AtomicU32::new(0);
        let number = NEXT.fetch_add(1, Ordering::Relaxed);
        let name = format!("leeway-redis-{}-{number}", std::process::id());
        let mut server = Self {
            process: None,
            directory: std::env::temp_dir().join(name),
            port: 0,
            bus_port: None,
            password,
        };
        fs::create_dir_all(&server.directory).expect("a temporary directory");
        if server.password.is_some() {
            server.make_certificates();
        }
        // Another program may take a port between its choice and its use.
        let started = (0..5).any(|_| {
            (server.port, server.bus_port) = (free_port(), in_cluster.then(free_port));
            server.spawn()
        });
        assert!(started, "redis-server did not start: {}", server.log());
        server
    }

    fn make_certificates(&self) {
        let request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2";
        for rest in [
            "-subj /CN=authority -keyout ca.key -out ca.pem",
            "-subj /CN=server -keyout server.key -out server.pem -CA ca.pem -CAkey ca.key \
             -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE",
        ] {
            self.run("openssl", format!("{request} {rest}").split_whitespace());
        }
    }

    /// False if the process exits before it is ready.
    fn spawn(&mut self) -> bool {
        let port = self.port;
        let mut command = Command::new("redis-server");
        command.args(["--bind", "127.0.0.1", "--save", "", "--logfile", "log"]);
        let mut flags = format!("--port {port}");
        if let Some(password) = &self.password {
            command.args(["--requirepass", password]);
            flags = format!(
                "--port 0 --tls-port {port} --tls-auth-clients no \
                 --tls-cert-file server.pem --tls-key-file server.key"
            );
        }
        if let Some(bus_port) = self.bus_port {
            flags += &format!(" --cluster-enabled yes --cluster-port {bus_port}");
        }
        let _ = fs::remove_file(self.directory.join("log"));
        command.args(flags.split_whitespace());
        command.current_dir(&self.directory).stdout(Stdio::null());
        self.process = Some(command.spawn().expect("redis-server is installed"));
        let mut exited = false;
        wait_until("redis-server starts", || {
            exited = (self.process.as_mut()).is_none_or(|it| !matches!(it.try_wait(), Ok(None)));
            exited || self.log().contains("Ready to accept connections")
        });
        !exited
    }

    fn log(&self) -> String {
        fs::read_to_string(self.directory.join("log")).unwrap_or_default()
    }
}

impl Drop for RedisServer {
    fn drop(&mut self) {
        self.kill();
        let _ = fs::remove_dir_all(&self.directory);
    }
}

fn free_port() -> u16 {
    let address = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).and_then(|it| it.local_addr());
    address.expect("a free loopback port").port()
}

fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    for _ in 0..MAX_POLLS {
        if condition() {
            return;
        }
        thread::sleep(POLL);
    }
    panic!("gave up waiting until {what}");
}
