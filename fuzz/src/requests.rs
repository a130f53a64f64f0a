//! What a command sends to a host with a secret and HTTP rules, from its bytes to the ruling.

use holdpen_intercept::{BodyMask, Inspector, head_of};
use holdpen_model::policy::{HttpRule, Network, SecretRule};
use holdpen_model::rules::{HttpRequest, HttpVerdict};
use holdpen_model::secrets::{Origin, Secret, Swap};

const VALUE: &str = "sk-9QzRealRealRealRealReal7Xw";

/// `$KEY` in the bytes stands for the placeholder.
pub fn requests(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    crate::reads_back::<HttpRule>(&text);
    crate::reads_back::<SecretRule>(&text);
    let _ = Inspector::new(&|_| Ok(()), None).watch(bytes);
    let secrets =
        [Secret::new("KEY", VALUE.into(), vec!["a.test?sig".parse().expect("a destination")], Origin::Rule)];
    check_mask(&text, &secrets[0]);
    let text = text.replace("$KEY", &secrets[0].placeholder.text);
    let Some(head) = parsed(text.as_bytes()).map(|parts| head_of(&parts)) else { return };
    let (method, host) = (head.method.to_ascii_uppercase(), "a.test".parse().expect("a host"));
    let request = HttpRequest { method, host, port: 443, path: head.path.clone() };
    if head.flaw(&request, true).is_none() {
        check_rules(&request);
    }
    let swap = Swap {
        secrets: &secrets,
        own: &[],
        is_own_cookie: &|_| false,
        takes_foreign: bytes.len().is_multiple_of(2),
    };
    if let Ok(swapped) = swap.apply(&head) {
        for (name, value) in &swapped.headers {
            assert!(["auth", "key", "token", "api"].iter().any(|word| name.contains(word)), "{name}");
            hyper::header::HeaderValue::from_bytes(value.as_bytes()).expect("it fits a header");
        }
        let mut pairs =
            swapped.query.iter().flat_map(|query| query.split('&')).filter(|pair| pair.contains(VALUE));
        assert!(text.contains(VALUE) || pairs.all(|pair| decoded(pair) == format!("sig={VALUE}")));
    }
}

/// As hyper does it.
fn parsed(bytes: &[u8]) -> Option<hyper::http::request::Parts> {
    let mut headers = [httparse::EMPTY_HEADER; 32];
    let mut request = httparse::Request::new(&mut headers);
    request.parse(bytes).ok().filter(httparse::Status::is_complete)?;
    let start = hyper::Request::builder().method(request.method?).uri(request.path?);
    let whole =
        request.headers.iter().fold(start, |builder, header| builder.header(header.name, header.value));
    Some(whole.body(()).ok()?.into_parts().0)
}

fn decoded(text: &str) -> String {
    percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned()
}

/// The `url` crate says where a server would take the path, before and after it is decoded.
fn check_rules(request: &HttpRequest) {
    let rule = |text: &str| vec![text.parse().expect("a rule")];
    let network = Network {
        allowed_http: rule("* a.test/v1/**"),
        denied_http: rule("* a.test/v1/admin/**"),
        ..Network::default()
    };
    let verdict = network.decide_request(request);
    let plain = [request.path.clone(), decoded(&request.path)]
        .into_iter()
        .filter(|path| !path.contains(['?', '#', ' ']) && !path.contains(char::is_control));
    for url in plain
        .filter(|_| verdict.is_allowed())
        .filter_map(|path| url::Url::parse(&format!("https://a.test{path}")).ok())
    {
        let names: Vec<String> =
            url.path_segments().into_iter().flatten().filter(|name| !name.is_empty()).map(decoded).collect();
        assert!(names.first().is_some_and(|name| name == "v1"), "{url}");
        assert!(names.get(1).is_none_or(|name| !name.eq_ignore_ascii_case("admin")), "{url}");
    }
    // The hint must work.
    if let (HttpVerdict::Unlisted, Ok(exact)) = (verdict, request.approval().target.parse()) {
        assert!(
            Network { allowed_http: vec![exact], ..Network::default() }.decide_request(request).is_allowed()
        );
    }
}

fn check_mask(text: &str, secret: &Secret) {
    let body = text.replace("$KEY", VALUE);
    let mut mask = BodyMask::new(&[(secret.value.clone(), secret.placeholder.text.clone())]);
    let pieces = body.as_bytes().chunks(text.len() % 40 + 1);
    let mut out: Vec<u8> = pieces.flat_map(|piece| mask.take(piece.to_vec().into())).collect();
    out.extend(mask.finish());
    assert!(out.len() == body.len() && !String::from_utf8_lossy(&out).contains(VALUE));
}
