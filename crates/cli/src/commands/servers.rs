//! `serve`, `console` and `mcp`.

use holdpen_model::Result;
use holdpen_server::{McpSandbox, Transports};

use crate::args::{McpArgs, ServeArgs};
use crate::print::{Printer, say};

pub fn serve(args: ServeArgs) -> Result<i32> {
    let ServeArgs {
        stdio,
        socket,
        listen,
        cleartext,
        tls_cert,
        tls_key,
        metrics,
        e2b,
        owner,
        schema,
        policy,
    } = args;
    if schema {
        return Printer { json: true }.result(&holdpen_server::schema(), String::new);
    }
    holdpen_server::serve(
        &owner,
        policy.sources()?,
        Transports { stdio, socket, listen, cleartext, tls: tls_cert.zip(tls_key), metrics, e2b },
        &say,
    )
    .map(|()| 0)
}

pub fn console(listen: std::net::SocketAddr, printer: Printer) -> Result<i32> {
    let show = |url: &str| printer.result(&serde_json::json!({ "url": url }), || url.to_owned()).map(drop);
    holdpen_server::console(listen, &show).map(|()| 0)
}

pub fn mcp(McpArgs { name, sandbox, policy }: McpArgs) -> Result<i32> {
    let sandbox = match sandbox {
        Some(id) => McpSandbox::Existing(id),
        None => McpSandbox::New { name, sources: Box::new(policy.sources()?) },
    };
    holdpen_server::mcp(sandbox).map(|()| 0)
}
