//! Choosing the notifications that a client gets.

use holdpen_model::{Error, Result};

use super::call::{Call, Nothing, SUCCESS, Success};
use crate::events::{self, EVENTS};
use crate::macros::params;

params! {
    pub struct Subscribe {
        /// By default, all.
        events: Option<Vec<String>>,
    }
}

pub fn subscribe(call: &Call<'_>, Subscribe { events }: Subscribe) -> Result<Success> {
    let events = events.unwrap_or_else(|| EVENTS.map(String::from).to_vec());
    if let Some(unknown) = events.iter().find(|event| !EVENTS.contains(&event.as_str())) {
        return Err(Error::invalid(format!(
            "there is no notification `{unknown}`; choose from {}",
            EVENTS.join(", ")
        )));
    }
    let session = call.lasting_session("a subscription")?;
    events::follow_log(call.service)?;
    events::announce_new(call.service);
    *session.events.lock() = events;
    Ok(SUCCESS)
}

pub fn unsubscribe(call: &Call<'_>, _: Nothing) -> Result<Success> {
    subscribe(call, Subscribe { events: Some(Vec::new()) })
}
