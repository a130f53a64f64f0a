//! `report`, as one screen or as Markdown.

use holdpen_manager::{Activity, ChangedPath, HostReached, Manager, RanCommand, Refused, Sandbox};
use holdpen_model::Result;
use holdpen_model::text::{encode, printable};
use holdpen_model::units::Unit;

use crate::args::ReportFormat;
use crate::print::{Printer, counted, warn};

const WIDEST: usize = 110;
/// With these two, a summary stays within the 1 MiB that GitHub takes.
const MOST_IN_MARKDOWN: usize = 100;
const WIDEST_IN_MARKDOWN: usize = 300;

struct Section {
    title: &'static str,
    /// Each is one line, or a line and its fix.
    items: Vec<Vec<String>>,
    /// On a screen. With the titles, they come to 39.
    most_lines: usize,
    /// The command that lists them all.
    rest: String,
}

pub fn report(manager: &Manager, id: &str, format: ReportFormat, printer: Printer) -> Result<i32> {
    let sandbox = manager.find(id)?;
    let activity = manager.report(&sandbox)?;
    Printer { json: printer.json || format == ReportFormat::Json }.result(&activity, || match format {
        ReportFormat::Markdown => markdown(&sandbox, &activity),
        _ => screen(&sandbox, &activity),
    })
}

fn screen(sandbox: &Sandbox, activity: &Activity) -> String {
    activity.warnings.iter().for_each(|warning| warn(warning));
    let mut lines =
        vec![format!("Sandbox {} in {}", cut(&sandbox.name, 40), printable(&encode(&sandbox.origin)))];
    for Section { title, items, most_lines, rest } in sections(sandbox, activity, &|text| cut(text, WIDEST)) {
        lines.push(format!(
            "{title}: {}",
            if items.is_empty() { "none".into() } else { items.len().to_string() }
        ));
        let fits = items.iter().map(Vec::len).sum::<usize>() <= most_lines;
        let (mut room, mut shown) = (most_lines - usize::from(!fits), 0);
        for item in &items {
            let Some(left) = room.checked_sub(item.len()) else { break };
            (room, shown) = (left, shown + 1);
            lines.extend(item.iter().zip(["  ", "    "]).map(|(line, indent)| format!("{indent}{line}")));
        }
        lines.extend((!fits).then(|| format!("  and {} more: {rest}", items.len() - shown)));
    }
    lines.join("\n")
}

fn markdown(sandbox: &Sandbox, activity: &Activity) -> String {
    let mut lines = vec![format!("## Sandbox {}", code(&sandbox.name))];
    lines.extend(activity.warnings.iter().map(|warning| format!("\n> Note: {warning}.")));
    for Section { title, items, rest, .. } in sections(sandbox, activity, &code) {
        lines.push(format!("\n### {title}\n"));
        lines.extend(items.is_empty().then(|| "None.".into()));
        for item in items.iter().take(MOST_IN_MARKDOWN) {
            lines.extend(item.iter().zip(["- ", "  - "]).map(|(line, bullet)| format!("{bullet}{line}")));
        }
        lines.extend(
            items
                .len()
                .checked_sub(MOST_IN_MARKDOWN + 1)
                .map(|more| format!("- and {} more: `{rest}`", more + 1)),
        );
    }
    lines.join("\n")
}

/// `quoted` makes text from outside harmless. No line starts with such text, which a CI runner could take for an order.
fn sections(sandbox: &Sandbox, activity: &Activity, quoted: &dyn Fn(&str) -> String) -> [Section; 5] {
    let times = |count: u64| if count > 1 { format!(" ({count} times)") } else { String::new() };
    let command = |RanCommand { command, is_inner, exit_code, count, .. }: &RanCommand| {
        let end = match exit_code {
            Some(code) => format!(" (exit {code})"),
            None if *is_inner => String::new(),
            None => " (no exit status: it still runs, or holdpen was killed)".into(),
        };
        vec![format!("{} {}{}{end}", if *is_inner { "·" } else { "$" }, quoted(command), times(*count))]
    };
    let change = |ChangedPath { path, change, commits, .. }: &ChangedPath| {
        let newest = commits.first().map(|newest| {
            format!(": {}, the last {}", counted(commits.len(), "commit"), quoted(&newest.subject))
        });
        vec![format!("{change} {}{}", quoted(&encode(path)), newest.unwrap_or_default())]
    };
    let host = |HostReached { host, connections, bytes_sent, bytes_received, .. }: &HostReached| {
        let [sent, received] = [bytes_sent, bytes_received].map(|bytes| Unit::Size(1).format(*bytes));
        vec![format!(
            "{} to {}: {sent} sent, {received} received",
            counted(*connections as usize, "connection"),
            quoted(host)
        )]
    };
    let refusal = |Refused { refusal, count, .. }: &Refused| {
        let what = format!("{} {}{}", printable(&refusal.kind), quoted(&refusal.target), times(*count));
        vec![what, format!("to allow it: {}", quoted(&refusal.hint))]
    };
    let section = |title, items, most_lines, rest: &str| Section {
        title,
        items,
        most_lines,
        rest: format!("holdpen {}", rest.replace("ID", &format!("{:.8}", sandbox.id))),
    };
    let alerts = activity.alerts.iter().map(|alert| vec![format!("alert: {}", quoted(&alert.message))]);
    [
        section("Commands", activity.commands.iter().map(command).collect(), 10, "report ID --json"),
        section("Changes", activity.changes.iter().map(change).collect(), 7, "report ID --json"),
        section("Hosts", activity.hosts.iter().map(host).collect(), 4, "report ID --json"),
        section("Refusals", activity.refusals.iter().map(refusal).collect(), 9, "audit ID --denied"),
        section("Alerts", alerts.collect(), 3, "monitor ID"),
    ]
}

/// On one line. The middle goes, since the end of a path says the most.
fn cut(text: &str, widest: usize) -> String {
    let all: Vec<char> = printable(text).chars().collect();
    match all.len() > widest {
        true => all[..widest / 2].iter().chain(&['…']).chain(&all[all.len() - widest / 2..]).collect(),
        false => all.into_iter().collect(),
    }
}

/// Nothing in a code span is markup, and only a run of backticks as long as its own ends it.
fn code(text: &str) -> String {
    let text = cut(text, WIDEST_IN_MARKDOWN);
    let fence = "`".repeat(text.split(|c| c != '`').map(str::len).max().unwrap_or(0) + 1);
    let padding = if fence.len() > 1 || text.is_empty() { " " } else { "" };
    format!("{fence}{padding}{text}{padding}{fence}")
}
