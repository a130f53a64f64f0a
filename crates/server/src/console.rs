//! The console: one page, which holds its styles and scripts, and does all else through `/rpc`.

use std::sync::Arc;

use axum::Router;
use axum::http::header;
use axum::routing::get;
use holdpen_model::{Context, Result};

use crate::service::Service;

macro_rules! modules {
    ($($name:literal),+) => { &[$(($name, include_str!(concat!("../console/", $name, ".js")))),+] };
}

const PAGE: &str = include_str!("../console/page.html");
const STYLE: &str = include_str!("../console/style.css");
/// Modules by name. The page has no other address to load them from, so an import map holds them.
const MODULES: &[(&str, &str)] = modules![
    "actions",
    "charts",
    "connection",
    "dialog",
    "elements",
    "findings",
    "fixes",
    "format",
    "main",
    "output",
    "overview",
    "pace",
    "patch",
    "policy",
    "report",
    "requests",
    "review",
    "rpc",
    "sandbox",
    "snapshots",
    "status",
    "timeline",
    "tree",
    "update"
];

pub fn routes() -> Result<Router<Arc<Service>>> {
    use base64::prelude::{BASE64_STANDARD, Engine};

    let nonce =
        format!("{:032x}", u128::from_ne_bytes(holdpen_sys::random().cannot("draw a random number")?));
    let module = |(name, text): &(&str, &str)| {
        (format!("#{name}"), format!("data:text/javascript;base64,{}", BASE64_STANDARD.encode(text)).into())
    };
    let imports = serde_json::json!({ "imports": serde_json::Map::from_iter(MODULES.iter().map(module)) });
    let parts = format!(
        "<style nonce=\"{nonce}\">{STYLE}</style><script type=\"importmap\" nonce=\"{nonce}\">{imports}</script>\
         <script type=\"module\" nonce=\"{nonce}\">import \"#main\";</script></head>"
    );
    // With trusted types required, no text can become markup, even by a mistake of ours.
    let policy = format!(
        "default-src 'none'; script-src 'nonce-{nonce}'; style-src 'nonce-{nonce}'; img-src data:; connect-src 'self'; \
         base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    );
    let headers = [
        (header::CONTENT_TYPE, "text/html; charset=utf-8".into()),
        (header::CONTENT_SECURITY_POLICY, policy),
        (header::REFERRER_POLICY, "same-origin".into()),
        (header::CACHE_CONTROL, "no-store".into()),
    ];
    Ok(Router::new().route("/", get((headers, PAGE.replacen("</head>", &parts, 1)))))
}
