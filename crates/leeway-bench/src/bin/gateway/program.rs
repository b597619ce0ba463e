//! The gateway, as a child process.

use std::io::{self, BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::time::Duration;
use std::{env, fs, thread};

use tower::BoxError;

/// The cap on its address space, as `ulimit -v` takes it: 4 GiB.
const MEMORY_CAP_KIB: u64 = 4 << 20;

pub(crate) struct Program {
    pub(crate) url: String,
    process: Child,
}

impl Program {
    /// A gateway with one `llm` route to `origin`. `route` holds more lines of that route's table.
    pub(crate) fn start(origin: &str, route: &str) -> Result<Self, BoxError> {
        let script = format!(
            r#"ulimit -v {MEMORY_CAP_KIB}; exec "$0" --config /dev/stdin --listen 127.0.0.1:0"#
        );
        let mut process = Command::new("sh")
            .args(["-c", &script])
            .arg(env::current_exe()?.with_file_name("leeway"))
            .stdin(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()?;
        write!(
            process.stdin.take().ok_or("no input")?,
            "[[route]]\nprofile = 'llm'\nprovider = [{{ url = '{origin}' }}]\n{route}"
        )?;
        let mut output = BufReader::new(process.stderr.take().ok_or("no log")?);
        let mut log = String::new();
        while output.read_line(&mut log)? > 0 {
            if let Some((_, url)) = log.split_once("listening on ") {
                thread::spawn(move || io::copy(&mut output, &mut io::sink()));
                let url = url.trim().to_owned();
                return Ok(Self { url, process });
            }
        }
        Err(format!("the gateway did not start: {log}").into())
    }

    pub(crate) fn resident_mb(&self) -> Result<f64, BoxError> {
        self.megabytes("VmRSS:")
    }

    pub(crate) fn peak_mb(&self) -> Result<f64, BoxError> {
        self.megabytes("VmHWM:")
    }

    /// Summed over its threads.
    pub(crate) fn processor_time(&self) -> Result<Duration, BoxError> {
        let mut nanos = 0;
        for task in fs::read_dir(format!("/proc/{}/task", self.process.id()))? {
            nanos += first_number(&fs::read_to_string(task?.path().join("schedstat"))?)?;
        }
        Ok(Duration::from_nanos(nanos))
    }

    fn megabytes(&self, field: &str) -> Result<f64, BoxError> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.process.id()))?;
        let (_, kib) = status.split_once(field).ok_or("the gateway has died")?;
        Ok(first_number(kib)? as f64 * 1024.0 / 1e6)
    }
}

fn first_number(text: &str) -> Result<u64, BoxError> {
    Ok(text.split_whitespace().next().unwrap_or_default().parse()?)
}

impl Drop for Program {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}
