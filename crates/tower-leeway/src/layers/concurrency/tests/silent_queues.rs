//! Servers that queue in silence, and providers that only look as if they might.

use super::*;

fn at(priority: Priority, host: &str, stream: bool) -> Request<Body> {
    let mut request = chat(json!({"stream": stream})).with(CallOptions::new().priority(priority));
    *request.uri_mut() = format!("http://{host}/v1/chat/completions")
        .parse()
        .unwrap();
    request
}

/// A server whose replies take a second, of which a stream's first content takes a tenth.
fn server(slots: usize, stream: bool) -> Upstream {
    let server = Upstream::silent().slots(Slots::queueing(slots));
    let events = Reply::events()
        .event(ms(0), content("a"))
        .event(ms(900), "[DONE]");
    match stream {
        true => server.latency(ms(100)).respond(move |_| events.clone()),
        false => server.latency(secs(1)),
    }
}

async fn time_of(client: &impl Client, request: Request<Body>) -> Duration {
    let start = Instant::now();
    text(client.send(request).await).await;
    start.elapsed()
}

#[tokio::test(start_paused = true)]
async fn an_urgent_call_overtakes_a_batch_at_a_local_server() {
    for (stream, after) in [false, true]
        .into_iter()
        .flat_map(|stream| [500, 1500, 4200, 9700].map(|after| (stream, after)))
    {
        let server = server(2, stream);
        let client = stack().0.layer(server.clone());
        let urgent = async {
            sleep(ms(after)).await;
            time_of(&client, at(Priority::URGENT, "localhost", stream)).await
        };
        let batch = work(&client, 40, 40, || at(Priority::BATCH, "localhost", stream));
        let ((), took) = tokio::join!(batch, urgent);
        // Only a sweep puts other calls in the server's queue before it.
        assert!(took <= secs(3), "{stream} {after}: {took:?}");
        assert!(
            server.elapsed() < ms(21_500),
            "{stream} {after}: {:?}",
            server.elapsed()
        );
    }
}

#[tokio::test(start_paused = true)]
async fn an_urgent_call_overtakes_a_batch_whose_replies_take_seconds() {
    for (slots, reply) in [(1, 4), (4, 4), (2, 10), (8, 7)] {
        let server = Upstream::silent().slots(Slots::queueing(slots));
        let server = server.latency(secs(reply));
        let client = stack().0.layer(server.clone());
        // A dozen calls show the queue, and as many more have joined it by then.
        let learning = secs(reply * 24 / slots as u64);
        let urgent = async {
            sleep(learning + secs(reply * 2)).await;
            time_of(&client, at(Priority::URGENT, "localhost", false)).await
        };
        let batch = work(&client, 160, 160, || {
            at(Priority::BATCH, "localhost", false)
        });
        let ((), took) = tokio::join!(batch, urgent);
        assert!(took <= secs(3 * reply), "{slots} of {reply} s: {took:?}");
        let direct = secs(reply * 160 / slots as u64);
        assert!(
            server.elapsed() < direct.mul_f64(1.1),
            "{:?}",
            server.elapsed()
        );
    }
}

#[tokio::test(start_paused = true)]
async fn what_a_local_server_has_no_slot_for_spills_to_the_fallback() {
    let (local, cloud) = (server(2, true), server(1000, true));
    let client = with_fallback(
        Provider::new("local", "http://localhost/v1"),
        "localhost",
        [&local, &cloud],
    );
    work(&client, 40, 40, || at(Priority::BATCH, "localhost", true)).await;
    assert!(
        local.received() >= 4 && cloud.received() >= 25,
        "{} {}",
        local.received(),
        cloud.received()
    );
    assert!(local.elapsed() < secs(6), "{:?}", local.elapsed());
}

#[tokio::test(start_paused = true)]
async fn any_server_is_kept_just_full_once_its_queue_has_shown() {
    let streams = |server: Upstream| {
        let length = varied(secs(1));
        let events = move |request: &Received| {
            Reply::events()
                .event(ms(0), content("a"))
                .event(length(request) - ms(100), "[DONE]")
        };
        server.latency(ms(100)).respond(events)
    };
    for (stream, most) in [(true, 22), (false, 32)] {
        let server = provider(Slots::queueing(16));
        let server = if stream { streams(server) } else { server };
        let ((stack, layer), start) = (stack(), Instant::now());
        let client = stack.layer(server.clone());
        let watch = async {
            sleep(secs(40)).await;
            let [(limit, LimitCause::SilentQueue)] = learned(&layer)[..] else {
                panic!("{:?}", learned(&layer))
            };
            assert!((17..=most).contains(&limit), "{stream}: {limit}");
            let took = time_of(&client, at(Priority::URGENT, "a.test", stream)).await;
            assert!(took < ms(3500), "{stream}: {took:?}");
        };
        tokio::join!(
            work(&client, 200, 1500, || at(
                Priority::NORMAL,
                "a.test",
                stream
            )),
            watch
        );
        assert!(
            slots_used(1500, start) > 15.3,
            "{stream}: {}",
            slots_used(1500, start)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_limit_is_dropped_when_the_server_stops_queueing() {
    let server = provider(Slots::queueing(8).limit_from(secs(30), 10_000));
    let (stack, layer) = stack();
    let client = stack.layer(server.clone());
    let watch = async {
        sleep(secs(29)).await;
        assert_eq!(learned(&layer).len(), 1);
        sleep(secs(31)).await;
        assert_eq!((learned(&layer), server.open()), (vec![], 100));
    };
    tokio::join!(work(&client, 100, 5000, ask), watch);
}

#[tokio::test(start_paused = true)]
async fn a_queue_that_began_unseen_is_found_by_the_order_of_replies() {
    let server = provider(Slots::queueing(1000).limit_from(secs(10), 4));
    let (stack, layer) = stack();
    work(&stack.layer(server), 60, 1500, ask).await;
    assert!(
        matches!(learned(&layer)[..], [(5..=12, LimitCause::SilentQueue)]),
        "{:?}",
        learned(&layer)
    );
}

#[tokio::test(start_paused = true)]
async fn a_slow_or_long_thinking_provider_is_never_held_back() {
    let answer = || {
        Reply::events()
            .event(ms(0), content("a"))
            .event(secs(1), "[DONE]")
    };
    let slow = || Upstream::silent().latency_with(varied(secs(30)));
    let slows_down = |request: &Received| secs(if request.at < secs(20) { 1 } else { 20 });
    for (provider, stream) in [
        (slow(), false),
        (slow().respond(move |_| answer()), true),
        (Upstream::silent().latency(secs(30)), false),
        (Upstream::silent().latency_with(slows_down), false),
    ] {
        let (stack, layer) = stack();
        let client = stack.layer(provider);
        // Calls arrive steadily, so the open ones grow in number whenever replies grow longer.
        let call = |number: u64| {
            let (client, layer) = (&client, &layer);
            async move {
                sleep(ms(100 * number)).await;
                time_of(client, at(Priority::NORMAL, "localhost", stream)).await;
                assert_eq!((layer.waiting(), learned(layer)), (0, vec![]));
            }
        };
        join_all((0..1000).map(call)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn caution_with_a_local_batch_ends_after_twelve_silent_seconds() {
    for (host, caution) in [("127.0.0.1:8080", 12), ("a.test", 0)] {
        let provider = Upstream::silent().latency(secs(60));
        work(&stack().0.layer(provider.clone()), 40, 40, || {
            at(Priority::BATCH, host, false)
        })
        .await;
        let time = provider.elapsed() - secs(60 + caution);
        assert!(time < secs(2), "{host}: {time:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_that_times_out_in_the_servers_queue_is_queued_again() {
    let server = Upstream::silent()
        .slots(Slots::queueing(2))
        .latency(secs(30));
    work(&stack().0.layer(server.clone()), 100, 100, ask).await;
    assert!(server.elapsed() < secs(1600), "{:?}", server.elapsed());
}

#[tokio::test(start_paused = true)]
async fn streams_that_nobody_reads_do_not_hold_the_rest_back_for_ever() {
    let (server, (stack, layer)) = (server(4, true), stack());
    let (client, request) = (stack.layer(server.clone()), || {
        at(Priority::NORMAL, "a.test", true)
    });
    work(&client, 40, 100, request).await;
    assert_eq!(learned(&layer).len(), 1);
    // From here on the server is done with a stream once it has written it.
    let _server = server.always(
        Reply::events()
            .event(ms(100), content("a"))
            .event(ms(1), "[DONE]"),
    );
    let gathered = tokio::time::timeout(secs(120), client.send_all((0..100).map(|_| request())));
    assert_eq!(gathered.await.unwrap().len(), 100);
}

#[tokio::test(start_paused = true)]
async fn caution_with_a_local_batch_ends_although_its_calls_are_quick_or_some_fail() {
    for (latency, script, longest) in [(ms(5), vec![], ms(500)), (secs(1), vec![400], secs(9))] {
        let provider = Upstream::silent().latency(latency).script(script);
        let batch = (0..500).map(|_| at(Priority::BATCH, "localhost", false));
        stack().0.layer(provider.clone()).send_all(batch).await;
        assert!(provider.elapsed() < longest, "{:?}", provider.elapsed());
    }
}

#[tokio::test(start_paused = true)]
async fn a_stream_outlasts_the_idle_timeout_while_the_servers_queue_moves() {
    let events = (Reply::events().event(secs(1), content("a"))).event(secs(29), "[DONE]");
    let server = (Upstream::silent().slots(Slots::queueing(4))).respond(move |_| events.clone());
    work(&stack().0.layer(server.clone()), 120, 400, || {
        at(Priority::NORMAL, "a.test", true)
    })
    .await;
    assert_eq!(server.received(), 400);
}

#[tokio::test(start_paused = true)]
async fn a_batch_that_times_out_before_its_queue_has_shown_loses_nothing() {
    let server = (Upstream::silent().slots(Slots::queueing(1))).latency_with(varied(secs(70)));
    work(&stack().0.layer(server), 100, 100, ask).await;
}

#[tokio::test(start_paused = true)]
async fn a_pool_that_is_far_larger_than_the_slots_loses_nothing() {
    let server = (Upstream::silent().slots(Slots::queueing(60))).latency_with(varied(secs(45)));
    work(&stack().0.layer(server), 800, 2400, ask).await;
}
