use holdpen_model::rules::Cause;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::*;

/// Feeds the bytes in pieces. Returns what went on, and whether they were refused.
fn pass(bytes: &[u8], piece: usize, forwarding: Option<Forwarding>) -> (Vec<u8>, bool) {
    let check = |host: &Host| match host.to_string().as_str() {
        "good.test" => Ok(()),
        _ => Err(Fault::Name(host.clone(), Verdict::deny(Cause::NoRule))),
    };
    let (mut inspector, mut out) = (Inspector::new(&check, forwarding), Vec::new());
    let refused =
        bytes.chunks(piece).any(|piece| inspector.take(piece).map(|passed| out.extend(passed)).is_err());
    (out, refused)
}

/// A TLS hello for the name, split into records of this size.
fn hello(name: &str, record: usize) -> Vec<u8> {
    let sized = |bytes: &[u8]| [&(bytes.len() as u16).to_be_bytes(), bytes].concat();
    let server_name = [&[0, 0], &*sized(&sized(&[&[0], &*sized(name.as_bytes())].concat()))].concat();
    let extensions = sized(&[&*server_name, &[0, 13, 0, 4, 0, 2, 4, 3]].concat());
    let body = [&[3, 3][..], &[7; 32], &[0, 0, 2, 0xc0, 0x2b, 1, 0], &extensions].concat();
    let message = [&[1, 0], &*sized(&body)].concat();
    message.chunks(record).flat_map(|part| [&[0x16, 3, 1], &*sized(part)].concat()).collect()
}

fn request() -> impl Strategy<Value = String> {
    // A body that looks like a request is only a body.
    let body = "GET / HTTP/1.1\r\nHost: body.test\r\n\r\n";
    prop::sample::select(vec![
        "GET /a HTTP/1.1\r\nhost: GOOD.test.:80\r\n\r\n".to_owned(),
        "\r\nGET http://good.test/ HTTP/1.0\n\n".to_owned(),
        format!("PUT / HTTP/1.1\r\nHost: good.test\r\nContent-Length: {}\r\n\r\n{body}", body.len()),
        format!(
            "PUT / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n{:x};a=b\r\n{body}\r\n0\r\nSum: 1\r\n\r\n",
            body.len()
        ),
    ])
}

fn evil_request() -> impl Strategy<Value = Vec<u8>> {
    let texts = [
        "GET / HTTP/1.1\r\nHost: evil.test\r\n\r\n",
        "GET / HTTP/1.1\r\nHost: good.test\r\nHOST: evil.test\r\n\r\n",
        "GET / HTTP/1.1\r\nHost: good.test\r\n evil.test\r\n\r\n",
        "GET http://good.test@evil.test/ HTTP/1.1\r\nHost: good.test\r\n\r\n",
        "CONNECT evil.test:443 HTTP/1.1\r\n\r\n",
        " get  /  http/1.1\r\nHost: evil.test\r\n\r\n",
        "GET http://evil.test/\r\n",
        "PUT / HTTP/1.1\r\nContent-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n",
    ];
    let hellos = [hello("evil.test", 500), hello("evil.test", 7)];
    prop::sample::select(
        texts.map(|text| text.as_bytes().to_vec()).into_iter().chain(hellos).collect::<Vec<_>>(),
    )
}

proptest! {
    #![proptest_config(Config { cases: 1000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn allowed_requests_pass_whole_however_they_are_split(
        requests in prop::collection::vec(request(), 0..4), record in 1..200usize, piece in 1..300usize,
    ) {
        let bytes = [requests.concat().as_bytes(), &hello("good.test", record), b"anything"].concat();
        prop_assert_eq!(pass(&bytes, piece, None), (bytes, false));
    }

    #[test]
    fn a_request_for_another_name_never_arrives_whole(
        before in prop::collection::vec(request(), 0..4), evil in evil_request(), piece in 1..300usize,
    ) {
        let bytes = [before.concat().as_bytes(), &evil].concat();
        let (out, refused) = pass(&bytes, piece, None);
        prop_assert!(refused && out.len() < bytes.len());
    }

    #[test]
    fn damaged_input_is_passed_unchanged_or_kept_back(
        mut bytes in prop_oneof![request().prop_map(String::into_bytes), evil_request()],
        damage in prop::collection::vec((any::<prop::sample::Index>(), any::<u8>()), 1..4),
        piece in 1..100usize,
    ) {
        damage.into_iter().for_each(|(place, byte)| *place.get_mut(&mut bytes) = byte);
        prop_assert!(bytes.starts_with(&pass(&bytes, piece, None).0));
    }
}

#[test]
fn other_protocols_never_wait() {
    for text in [
        "SSH-2.0-x\r\n",
        "EHLO a.test\r\n",
        "*1\r\n$4\r\nPING",
        "ping",
        "say hi",
        "\x16",
        "\x16\x03\0\0\x05\0\0",
    ] {
        assert_eq!(pass(text.as_bytes(), 100, None), (text.into(), false));
    }
}

#[test]
fn an_endless_head_is_refused() {
    let endless_hello =
        [b"\x16\x03\x01\0\x04\x01\0\xff\xff".as_slice(), &b"\x16\x03\x01\0\x01a".repeat(20_000)].concat();
    for bytes in [format!("GET / HTTP/1.1\r\nA: {}", "a".repeat(99_999)).into_bytes(), endless_hello] {
        assert_eq!(pass(&bytes, 4096, None), (Vec::new(), true));
    }
}

#[test]
fn a_proxy_is_asked_only_for_the_host_that_was_dialled() {
    let forwarding =
        || Some(Forwarding { origin: "http://good.test".into(), authorization: "P: 1\r\n".into() });
    let forwarded = pass(b"PUT /a HTTP/1.1\r\nContent-Length: 2\r\n\r\nhi", 3, forwarding());
    assert_eq!(forwarded.0, b"PUT http://good.test/a HTTP/1.1\r\nP: 1\r\nContent-Length: 2\r\n\r\nhi");
    for text in
        ["CONNECT good.test:22 HTTP/1.1\r\n\r\n", "GET http://good.test:81/ HTTP/1.1\r\n\r\n", "\x01raw"]
    {
        assert_eq!(pass(text.as_bytes(), 3, forwarding()), (Vec::new(), true));
    }
}
