//! `token`.

use holdpen_manager::{Manager, Token};
use holdpen_model::Result;
use holdpen_model::text::printable;
use serde_json::json;

use crate::args::TokenCommand;
use crate::print::{Printer, counted, table};

pub fn manage(manager: &Manager, command: TokenCommand, printer: Printer) -> Result<i32> {
    match command {
        TokenCommand::Create { owner } => {
            let (Token { id, owner, created_at, .. }, text) = Token::create(manager.home(), &owner)?;
            printer
                .result(&json!({ "id": id, "owner": owner, "createdAt": created_at, "token": text }), || {
                    text.clone()
                })
        }
        TokenCommand::List => {
            let all = Token::all(manager.home());
            let row =
                |own: &Token| [own.id.clone(), printable(&own.owner).to_string(), own.created_at.to_string()];
            printer.result(&all, || table(["ID", "OWNER", "CREATED"], all.iter().map(row)))
        }
        TokenCommand::Revoke { which } => {
            let revoked = Token::revoke(manager.home(), &which)?;
            printer.result(&revoked, || {
                format!("Revoked {}. The sandboxes stay.", counted(revoked.len(), "token"))
            })
        }
    }
}
