//! `leeway status --watch`, on a pseudo-terminal.

use std::fs::File;
use std::io::Read;

use leeway_testkit::{Quota, Upstream};
use rustix::fs::{Mode, OFlags, open};
use rustix::pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt};
use rustix::termios::{Winsize, tcsetwinsize};
use tokio::process::Child;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

use crate::harness::{Gateway, leeway, soon};

/// Moves the cursor to the corner, as each frame does first.
const HOME: &str = "\u{1b}[1;1H";

struct Watch {
    _process: Child,
    output: UnboundedReceiver<u8>,
}

impl Watch {
    fn start(gateway: &Gateway, rows: u16, columns: u16) -> Self {
        let ours = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY).unwrap();
        grantpt(&ours).and_then(|()| unlockpt(&ours)).unwrap();
        let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
        let theirs = open(ptsname(&ours, Vec::new()).unwrap(), flags, Mode::empty()).unwrap();
        let size = Winsize {
            ws_row: rows,
            ws_col: columns,
            ws_xpixel: 0,
            ws_ypixel: 0,
        };
        tcsetwinsize(&theirs, size).unwrap();

        let (sender, output) = unbounded_channel();
        std::thread::spawn(move || {
            let bytes = std::io::BufReader::new(File::from(ours)).bytes();
            bytes
                .map_while(Result::ok)
                .try_for_each(|byte| sender.send(byte))
        });
        let mut command = leeway(&["status", "--watch", &gateway.address], &[]);
        Self {
            _process: command.stdout(theirs).spawn().unwrap(),
            output,
        }
    }

    /// The next whole frame that shows `part`.
    async fn frame_with(&mut self, part: &str) -> String {
        let mut frame = Vec::new();
        soon(async {
            loop {
                frame.push(self.output.recv().await.expect("the program ended"));
                if frame.ends_with(HOME.as_bytes()) {
                    let text = String::from_utf8(std::mem::take(&mut frame)).unwrap();
                    let text = console::strip_ansi_codes(&text);
                    if text.contains(part) {
                        return text.into_owned();
                    }
                }
            }
        })
        .await
    }
}

#[tokio::test]
async fn it_follows_the_calls_and_outlasts_the_gateway() {
    let server = Upstream::silent().serve();
    let gateway = Gateway::before(&server.url()).await;
    let mut watch = Watch::start(&gateway, 24, 120);
    watch.frame_with("0 calls").await;

    gateway.fetch("/").await;
    let frame = watch.frame_with("1 served").await;
    assert!(!frame.contains("0 calls"), "{frame}");

    gateway.log().await;
    for _ in 0..2 {
        watch.frame_with("cannot reach a gateway").await;
    }
}

#[tokio::test]
async fn it_fits_a_small_terminal_and_counts_what_is_left_out() {
    let server = Upstream::openai().quota(Quota::per_minute(10)).serve();
    let gateway = Gateway::before(&server.url()).await;
    gateway.fetch("/").await;

    let frame = Watch::start(&gateway, 6, 30).frame_with("1 served").await;
    // The last row is the cursor's.
    assert_eq!(frame.lines().count(), 5, "{frame}");
    assert!(
        frame.lines().all(|line| line.chars().count() <= 30),
        "{frame}"
    );
    assert_eq!(frame.lines().last(), Some("… and 3 more lines"));
}

#[tokio::test]
async fn it_refuses_to_draw_into_a_pipe() {
    let server = Upstream::silent().serve();
    let mut command = leeway(&["status", "--watch", &server.url()], &[]);
    let output = soon(command.output()).await.unwrap();
    assert!(!output.status.success() && output.stdout.is_empty());
    assert_eq!(output.stderr, b"leeway: --watch needs a terminal\n");
}
