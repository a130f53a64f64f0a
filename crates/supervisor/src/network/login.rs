//! Refreshes a hidden login for a command, and saves the new tokens where the agent on the host finds them.

use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;

use holdpen_model::OrLog;
use holdpen_model::rules::HttpRequest;
use holdpen_model::secrets::{HiddenLogin, Secret, TokenRequest};
use holdpen_model::time::Timestamp;
use holdpen_store::StateHome;
use holdpen_sys::files;
use holdpen_sys::locks::{self, Held};
use parking_lot::MutexGuard;
use serde_json::Value;

use crate::command::CommandState;

const LARGEST_FILE: u64 = 1 << 20;

/// As they are now, since the host's agent or another sandbox may have refreshed them.
pub fn current_secrets(hidden: &HiddenLogin) -> Vec<Secret> {
    // Whoever saves it in place leaves it empty for a moment.
    read(hidden)
        .or_log("read a login")
        .map_or_else(|| hidden.at_start.clone(), |saved| hidden.secrets(&saved))
}

fn read(hidden: &HiddenLogin) -> io::Result<Value> {
    let text = files::read_regular(&hidden.login.file, LARGEST_FILE)?;
    serde_json::from_slice(&text).map_err(|_| io::Error::other("it is not JSON"))
}

fn open(hidden: &HiddenLogin) -> io::Result<File> {
    File::options().read(true).write(true).open(&hidden.login.file)
}

/// Its errors are the reasons of refusals.
pub struct Refresh<'a> {
    pub request: HttpRequest,
    hidden: &'a HiddenLogin,
    command: &'a CommandState,
    /// A refresh token works once, so sandboxes take turns.
    lock: PathBuf,
    turn: Option<(File, MutexGuard<'a, ()>)>,
}

impl<'a> Refresh<'a> {
    pub fn new(
        request: HttpRequest,
        hidden: &'a HiddenLogin,
        command: &'a CommandState,
        home: &StateHome,
    ) -> Self {
        Self { request, hidden, command, lock: home.root().join("login.lock"), turn: None }
    }

    pub fn request(&mut self, body: &str) -> Result<TokenRequest, String> {
        let (hidden, guard) = (self.hidden, self.command.refreshing.lock());
        let unusable =
            |cause| format!("cannot use {}: {cause}; log in again outside the sandbox", hidden.login.file);
        // A refresh whose tokens could not be saved would end the login.
        let lock =
            open(hidden).and_then(|_| files::private().append(true).read(true).create(true).open(&self.lock));
        let file = lock.and_then(|file| locks::exclusive(file, Held::ForLong)).map_err(unusable)?;
        self.turn = Some((file, guard));
        let request = hidden.token_request(body, &read(hidden).map_err(unusable)?);
        request.ok_or_else(|| {
            "the login is hidden, and only it can be refreshed here; log in outside the sandbox".into()
        })
    }

    /// Returns the body for the command.
    pub fn reply(&mut self, status: u16, body: String) -> Result<String, String> {
        let hidden = self.hidden;
        if !(200..300).contains(&status) {
            let hide = |text: String, secret: Secret| text.replace(&secret.value, &secret.placeholder.text);
            return Ok(current_secrets(hidden).into_iter().fold(body, hide));
        }
        let mut reply: Value = serde_json::from_str(&body)
            .map_err(|_| "the reply is not JSON, so its tokens cannot be hidden")?;
        let mut save = || {
            let mut saved = read(hidden)?;
            hidden.take_tokens(&mut reply, &mut saved, Timestamp::now());
            let text = serde_json::to_vec_pretty(&saved)?;
            // In place, since other sandboxes may have this very file mounted.
            let mut file = open(hidden)?;
            file.write_all(&text)?;
            file.set_len(text.len() as u64).and_then(|()| file.sync_data())
        };
        save().map_err(|cause| {
            let warning = format!(
                "cannot save the new tokens in {}: {cause}; log in again outside the sandbox",
                hidden.login.file
            );
            self.command.warn(&warning);
            warning
        })?;
        Ok(reply.to_string())
    }
}
