//! The replies that come from holdpen, and not from the server.

use std::time::Duration;

use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::header::{self, HeaderValue};
use hyper::http::request::Parts;
use hyper::{Method, Response, StatusCode, Version};

use crate::messages::Refused;
use crate::upstream::Body;

const DRAIN_TIME: Duration = Duration::from_secs(10);
const PERMISSION_DENIED: HeaderValue = HeaderValue::from_static("7");

pub fn whole(text: String) -> Body {
    Full::from(text).map_err(|never| match never {}).boxed_unsync()
}

/// In the form that the client shows to its user: git prints plain text, and npm and the SDKs a field of JSON.
pub async fn refuse(
    request: &Parts,
    body: Option<Incoming>,
    Refused { status, text }: Refused,
) -> Response<Body> {
    let says = |name, word: &str| {
        request.headers.get(name).is_some_and(|value| value.to_str().is_ok_and(|text| text.contains(word)))
    };
    let is_grpc = says(header::CONTENT_TYPE, "application/grpc");
    // Most clients read no reply until they have sent all, and a close before that would look like a broken connection.
    let mut is_drained = false;
    if let Some(mut body) = body.filter(|_| !is_grpc && !request.headers.contains_key(header::EXPECT)) {
        let drain = async { while body.frame().await.is_some_and(|frame| frame.is_ok()) {} };
        is_drained = tokio::time::timeout(DRAIN_TIME, drain).await.is_ok();
    }
    let (kind, body) = match () {
        () if is_grpc => ("application/grpc", String::new()),
        () if says(header::ACCEPT, "json") || says(header::CONTENT_TYPE, "json") => {
            ("application/json", serde_json::json!({ "error": text, "message": text }).to_string())
        }
        () => ("text/plain; charset=utf-8", format!("{text}\n")),
    };
    let mut response =
        Response::new(whole(if request.method == Method::HEAD { String::new() } else { body }));
    let headers = response.headers_mut();
    headers.insert(header::CONTENT_TYPE, HeaderValue::from_static(kind));
    if !is_drained && request.version < Version::HTTP_2 {
        headers.insert(header::CONNECTION, HeaderValue::from_static("close"));
    }
    // gRPC has its own status, and shows its message only with a 200.
    if is_grpc {
        headers.insert("grpc-status", PERMISSION_DENIED);
        headers.extend(
            HeaderValue::try_from(text.replace('%', "%25"))
                .map(|text| (header::HeaderName::from_static("grpc-message"), text)),
        );
    } else {
        *response.status_mut() = StatusCode::from_u16(status).unwrap_or(StatusCode::FORBIDDEN);
    }
    response
}
