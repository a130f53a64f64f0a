//! Usage errors. They quote the arguments, which may come from an agent, so those are made harmless first.

use clap::error::{ContextKind, ContextValue};
use holdpen_model::text::printable;

use crate::print::say_lines;

const LONGEST_LINE: usize = 400;

pub fn exit(mut error: clap::Error) -> ! {
    if !error.use_stderr() {
        error.exit();
    }
    // A line break in a value would otherwise start a line of its own.
    for kind in [ContextKind::InvalidArg, ContextKind::InvalidValue, ContextKind::InvalidSubcommand] {
        if let Some(ContextValue::String(text)) = error.get(kind) {
            error.insert(kind, ContextValue::String(shortened(text, LONGEST_LINE / 4)));
        }
    }
    if let Some(ContextValue::StyledStrs(tips)) = error.get(ContextKind::Suggested) {
        let tips = tips.iter().map(|tip| shortened(&tip.to_string(), LONGEST_LINE).into()).collect();
        error.insert(ContextKind::Suggested, ContextValue::StyledStrs(tips));
    }
    let mut text = error.render().to_string();
    // The reason, which comes from our own parsers, quotes the value once more.
    if let (Some(reason), Some((start, _))) = (std::error::Error::source(&error), text.split_once(">': ")) {
        let reason = shortened(&reason.to_string(), LONGEST_LINE);
        text = format!("{start}>': {reason}\n\nFor more information, try '--help'.");
    }
    say_lines(text.lines().take(200).map(|line| shortened(line, 2 * LONGEST_LINE)));
    std::process::exit(error.exit_code())
}

/// Its end often holds the advice.
fn shortened(text: &str, longest: usize) -> String {
    let (start, end) = (
        text.floor_char_boundary(longest / 2),
        text.ceil_char_boundary(text.len().saturating_sub(longest / 2)),
    );
    match text.len() > longest {
        true => format!("{}…{}", printable(&text[..start]), printable(&text[end..])),
        false => printable(text).into_owned(),
    }
}
