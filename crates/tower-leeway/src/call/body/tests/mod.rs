mod broken;
mod error_events;
mod whole;

use http_body::Body as _;
use http_body_util::BodyExt;
use leeway_testkit::{Reply, Upstream};
use serde_json::json;
use tower::Layer;

use super::*;
use crate::advice::Reason;
use crate::testing::*;
use crate::{CallOptions, ClassifiedRetryLayer, Profile, Verdict};

fn client(provider: &Upstream) -> impl Client {
    ClassifiedRetryLayer::new()
        .profile(Profile::Llm)
        .layer(provider.clone())
}

#[tokio::test(start_paused = true)]
async fn reading_ahead_loses_no_byte_and_no_trailer() {
    let reply = Reply::status(400)
        .chunk(ms(1), "one ")
        .chunk(ms(1), "two")
        .trailer("x-sum", "7");
    let response = client(&Upstream::silent().always(reply))
        .send(get("/"))
        .await;
    let collected = response.into_body().collect().await.unwrap();
    assert_eq!(collected.trailers().unwrap()["x-sum"], "7");
    assert_eq!(collected.to_bytes(), "one two");
}

/// So many bytes, one at a time.
struct Countdown(u64);

impl http_body::Body for Countdown {
    type Data = &'static [u8];
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Self::Data>, BoxError>>> {
        Poll::Ready(self.0.checked_sub(1).map(|left| {
            self.0 = left;
            Ok(Frame::data(&b"x"[..]))
        }))
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.0)
    }
}

#[tokio::test]
async fn the_size_hint_covers_held_and_unread_bytes() {
    let mut body = Body::new(String::from("hello"));
    assert_eq!(body.size_hint().exact(), Some(5));
    body.read_ahead(100, Instant::now(), |_, _| false).await;
    assert_eq!(body.size_hint().exact(), Some(5));

    let mut body = Body::new(Countdown(3));
    body.frame().await;
    assert_eq!(body.size_hint().exact(), Some(2));
    assert_eq!(one_shot(&["a"]).size_hint().exact(), None);
}

#[test]
fn wrapping_neither_nests_nor_copies() {
    let bytes = Bytes::from(vec![7; 100]);
    let body = Body::new(Body::new(Full::new(bytes.clone())));
    assert_eq!(body.whole().unwrap().as_ptr(), bytes.as_ptr());
}

#[tokio::test(start_paused = true)]
async fn a_stream_that_stops_before_its_closing_event_ends_as_an_error() {
    let provider = Upstream::silent().always(Reply::events().event(ms(1), content("half")));
    let (text, error) = text_until_error(client(&provider).send(chat(json!({}))).await).await;
    assert!(text.contains("half"));
    assert!(!error.unwrap().downcast::<BodyError>().unwrap().is_timeout());
}

#[tokio::test(start_paused = true)]
async fn silence_and_pings_both_end_in_the_idle_timeout() {
    let opening = || Reply::events().event(ms(1), content("a"));
    for reply in [opening().then_stall(), opening().then_ping(secs(1))] {
        let provider = Upstream::silent().always(reply);
        let request = chat(json!({})).with(CallOptions::new().idle_timeout(secs(5)));
        let response = client(&provider).send(request).await;
        let start = Instant::now();
        let (_, error) = text_until_error(response).await;
        assert!(error.unwrap().downcast::<BodyError>().unwrap().is_timeout());
        assert_eq!(start.elapsed().as_secs(), 5);
        assert_eq!(provider.open(), 0);
    }
}

fn steady(events: usize) -> Upstream {
    let reply = (0..events).fold(Reply::events(), |reply, _| {
        reply.event(secs(4), content("a"))
    });
    Upstream::silent().always(reply.event(ms(1), "[DONE]"))
}

#[tokio::test(start_paused = true)]
async fn slow_steady_content_and_a_slow_reader_are_not_stalls() {
    let request = chat(json!({})).with(CallOptions::new().idle_timeout(secs(5)));
    let response = client(&steady(200)).send(request).await;
    tokio::time::sleep(secs(60)).await;
    assert!(text(response).await.ends_with("[DONE]\n\n"));
}

#[tokio::test(start_paused = true)]
async fn a_chosen_deadline_covers_the_stream() {
    let start = Instant::now();
    let request = chat(json!({})).with(CallOptions::new().deadline(secs(10)));
    let (_, error) = text_until_error(client(&steady(200)).send(request).await).await;
    assert!(error.unwrap().to_string().contains("deadline"));
    assert_eq!(start.elapsed(), secs(10));
}

#[tokio::test(start_paused = true)]
async fn a_stream_with_no_first_content_is_retried_unseen() {
    let provider = Upstream::openai().script([Reply::events().then_ping(secs(1))]);
    let request =
        chat(json!({"stream": true})).with(CallOptions::new().first_content_timeout(secs(30)));
    let (response, took) = client(&provider).timed(request).await;
    assert_eq!(
        (report(&response).verdict(), took.as_secs()),
        (Verdict::Success, 30)
    );
    assert!(text(response).await.starts_with("data:"));
}

#[tokio::test(start_paused = true)]
async fn opening_events_are_held_back_for_a_bounded_time() {
    let created = json!({"type": "response.created"});
    let reply = Reply::events()
        .event(ms(1), created)
        .event(secs(60), "late");
    let (response, took) = client(&Upstream::silent().always(reply))
        .timed(chat(json!({})))
        .await;
    assert_eq!(took.as_secs(), 10);
    assert!(text_until_error(response).await.0.contains("late"));
}

#[tokio::test(start_paused = true)]
async fn an_endless_json_feed_is_not_held_up() {
    let reply = Reply::ok()
        .header("content-type", "application/json")
        .then_repeat(secs(1), "{}\n");
    let client = ClassifiedRetryLayer::new().layer(Upstream::silent().always(reply));
    assert!(client.timed(get("/watch")).await.1 <= ms(100));
}

#[tokio::test(start_paused = true)]
async fn an_error_after_keep_alive_blanks_is_retried_unseen() {
    let late = Reply::ok()
        .header("content-type", "application/json")
        .chunk(ms(1), "\n   \n")
        .chunk(secs(15), "\n   \n")
        .chunk(secs(15), r#"{"error":{"code":502,"#)
        .chunk(ms(5), r#""message":"Provider returned error"}}"#);
    let provider = Upstream::openai().script([late]);
    let response = client(&provider).send(chat(json!({}))).await;
    assert!(text(response).await.contains("hello"));
}

#[tokio::test(start_paused = true)]
async fn a_compressed_stream_is_neither_held_back_nor_taken_for_stalled() {
    let opening = Reply::events().header("content-encoding", "br");
    let reply = (0..20).fold(opening, |reply, _| reply.chunk(secs(1), "packed"));
    let provider = Upstream::silent().always(reply);
    let request = chat(json!({})).with(CallOptions::new().idle_timeout(secs(5)));
    let response = client(&provider).send(request).await;
    assert_eq!(text(response).await, "packed".repeat(20));

    let client = ClassifiedRetryLayer::new().layer(provider);
    assert_eq!(client.timed(chat(json!({}))).await.1, secs(1));
}
