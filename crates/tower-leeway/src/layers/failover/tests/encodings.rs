//! Models named in forms and in compressed bodies.

use super::*;

/// What the fallback gets of `request`, when it calls the model `small` by another name.
async fn at_fallback(request: http::Request<Body>) -> leeway_testkit::Received {
    let (a, b) = (Upstream::silent().always(503), Upstream::silent());
    let providers = [
        provider("a"),
        provider("b").rename_model("org/small", "other/large"),
    ];
    assert_eq!(
        server(&through(providers, &[&a, &b]).send(request).await),
        "b"
    );
    b.requests().remove(0)
}

#[tokio::test(start_paused = true)]
async fn a_model_in_a_form_is_renamed_and_the_file_is_untouched() {
    let file = "--x\r\nContent-Disposition: form-data; name=\"file\"; filename=\"a.txt\"\r\n\r\n\
        ; name=\"model\"\r\n\r\norg/small\r\n";
    for headers in [
        "Content-Disposition: form-data; name=\"model\"",
        "Content-Type: text/plain; charset=utf-8\r\nContent-Disposition: form-data; name=model",
    ] {
        let form = |model| format!("{file}--x\r\n{headers}\r\n\r\n{model}\r\n--x--\r\n");
        let seen = at_fallback(post("/audio/transcriptions", form("org/small"))).await;
        assert_eq!(seen.text(), form("other/large"));
    }
    let seen = at_fallback(post("/images/edits", "n=1&model=org%2Fsmall&size=2")).await;
    assert_eq!(seen.text(), "n=1&model=other%2Flarge&size=2");
}

#[cfg(feature = "decompression")]
mod compressed {
    use std::io::Read;

    use flate2::Compression;
    use flate2::read::{GzEncoder, ZlibEncoder};

    use super::*;

    const BODY: &[u8] = br#"{"model":"org/small","messages":[]}"#;

    fn all_of(mut reader: impl Read) -> Vec<u8> {
        let mut bytes = Vec::new();
        reader.read_to_end(&mut bytes).unwrap();
        bytes
    }

    fn gzip(bytes: &[u8]) -> Vec<u8> {
        all_of(GzEncoder::new(bytes, Compression::fast()))
    }

    fn packed(encoding: &str, body: Vec<u8>) -> http::Request<Body> {
        let length = body.len().to_string();
        post("/chat/completions", body)
            .header("content-encoding", encoding)
            .header("content-length", &length)
    }

    #[tokio::test(start_paused = true)]
    async fn a_compressed_request_is_renamed_and_sent_unpacked() {
        // Brotli's form for a short body that is stored as it is.
        let header = ((BODY.len() as u32 - 1) << 4 | 1 << 20).to_le_bytes();
        for (encoding, body) in [
            ("gzip", gzip(BODY)),
            ("GZIP", [gzip(&BODY[..9]), gzip(&BODY[9..])].concat()),
            (
                "deflate",
                all_of(ZlibEncoder::new(BODY, Compression::fast())),
            ),
            ("zstd", zstd::encode_all(BODY, 1).unwrap()),
            ("br", [&header[..3], BODY, &[3]].concat()),
        ] {
            let seen = at_fallback(packed(encoding, body)).await;
            assert_eq!(
                seen.json(),
                json!({"model": "other/large", "messages": []}),
                "{encoding}"
            );
            assert_eq!(seen.header("content-encoding"), None);
            assert_eq!(
                seen.header("content-length"),
                Some(&*seen.body.len().to_string())
            );
        }
    }

    #[tokio::test(start_paused = true)]
    async fn the_stack_reads_a_compressed_request_though_it_lists_no_providers() {
        let a = Upstream::openai().script([500]);
        let client = LeewayLayer::default()
            .detect_inference(true)
            .layer(a.clone());
        assert_eq!(client.send(packed("gzip", gzip(BODY))).await.status(), 200);
        assert_eq!(a.requests()[1].body, BODY);
    }

    #[tokio::test(start_paused = true)]
    async fn one_that_cannot_be_read_goes_as_it_came_to_the_first_provider_alone() {
        let huge = zstd::encode_all(&vec![b' '; (32 << 20) + 1][..], 1).unwrap();
        for (encoding, body, signed, cause) in [
            ("zstd", huge, false, "more than 32 MiB"),
            ("gzip", gzip(&vec![b' '; 2 << 20]), false, "50 times"),
            ("gzip", gzip(BODY)[..20].to_vec(), false, "not valid"),
            ("compress", BODY.to_vec(), false, "unsupported encoding"),
            ("gzip", gzip(BODY), true, "signed"),
        ] {
            let (a, b) = (Upstream::silent().always(429), Upstream::silent());
            let request = packed(encoding, body.clone());
            let request = if signed {
                request.header("content-digest", "sha-256=:AA:")
            } else {
                request
            };
            let response = alone(&[&a, &b]).send(request).await;
            assert!(restriction(&response).contains(cause), "{cause}");
            assert_eq!((&a.requests()[0].body[..], b.received()), (&body[..], 0));
        }
    }
}
