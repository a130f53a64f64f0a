//! `audit`: the log on a terminal, in an export, and under check.

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Write};
use std::path::Path;
use std::time::Duration;

use holdpen_manager::{Exported, Filter, Keep, Manager, Verification, verify_export};
use holdpen_model::audit::Entry;
use holdpen_model::sandbox::Status;
use holdpen_model::text::{command_line, printable, printable_json, show};
use holdpen_model::{Context, Result};
use serde_json::{Value, json};

use crate::args::{AuditArgs, AuditCommand, AuditFormat, AuditQuery};
use crate::print::{Printer, written};

const GLANCE: Duration = Duration::from_millis(100);
const CSV_HEADER: [&str; 9] =
    ["id", "sandboxId", "sequence", "timestamp", "action", "target", "result", "details", "hash"];

pub fn audit(args: AuditArgs, printer: Printer) -> Result<i32> {
    let find =
        |manager: &Manager, id: Option<String>| id.map(|id| manager.find(&id).map(|one| one.id)).transpose();
    match args.command {
        None => print_entries(&Manager::open()?, args.query, printer),
        Some(AuditCommand::Key) => {
            let key = Manager::open()?.log_public_key()?.to_string();
            printer.result(&json!({ "publicKey": key }), || key.clone())
        }
        Some(AuditCommand::Verify { file: Some(file), key, .. }) => {
            report(&verify_file(&file, key)?, printer)
        }
        Some(AuditCommand::Verify { id, .. }) => {
            let manager = Manager::open()?;
            report(&manager.verify_log(find(&manager, id)?.as_deref())?, printer)
        }
        Some(AuditCommand::Prune { id, keep, before }) => {
            let manager = Manager::open()?;
            let keep = before.map_or(Keep::Last(keep.unwrap_or(u64::MAX)), Keep::Since);
            let ids = match find(&manager, id)? {
                Some(id) => vec![id],
                None => manager.all_sandboxes()?.into_iter().map(|sandbox| sandbox.id).collect(),
            };
            let pruned = manager.prune_logs(&ids, keep)?;
            printer.result(&json!({ "pruned": pruned }), || format!("Removed {pruned} entries"))
        }
    }
}

fn verify_file(file: &Path, key: Option<String>) -> Result<Verification> {
    let key = key.map_or_else(|| Manager::open()?.log_public_key(), |key| key.parse())?;
    let export = File::open(file).cannot(format_args!("open {}", show(file)))?;
    verify_export(BufReader::new(export), &key)
}

fn report(found: &Verification, printer: Printer) -> Result<i32> {
    printer.result(found, || match (&found.first_bad, found.unsealed) {
        (Some(bad), _) => {
            let id = bad.id.map(|id| format!(" (id {id})")).unwrap_or_default();
            let sandbox = printable(&bad.sandbox_id);
            format!("FAILED at entry {}{id} of sandbox {sandbox}: {}", bad.sequence, bad.reason)
        }
        (None, 0) => format!("OK: {} entries", found.entries),
        (None, unsealed) => format!("OK: {} entries, of which {unsealed} are not signed yet", found.entries),
    })?;
    Ok(i32::from(!found.ok))
}

fn print_entries(manager: &Manager, query: AuditQuery, printer: Printer) -> Result<i32> {
    let sandbox_id = query.id.map(|id| manager.find(&id).map(|sandbox| sandbox.id)).transpose()?;
    let AuditQuery { action: actions, denied: denied_only, since, limit, follow, .. } = query;
    let mut filter =
        Filter { sandbox_id: sandbox_id.clone(), actions, denied_only, since, limit, ..Filter::default() };
    // An array could not be read until it ended.
    let format = query.format.or((printer.json && follow).then_some(AuditFormat::Jsonl));
    let is_array = printer.json && format.is_none();

    let mut out = BufWriter::new(io::stdout().lock());
    let mut put = |text: &str, flush: bool| {
        written(out.write_all(text.as_bytes()).and_then(|()| if flush { out.flush() } else { Ok(()) }))
    };
    if format == Some(AuditFormat::Csv) {
        put(&csv_row(CSV_HEADER)?, false)?;
    }
    let mut separator = "[\n";
    loop {
        let has_ended = match &sandbox_id {
            Some(id) if follow => {
                manager.sandbox_by_id(id)?.status == Status::Destroyed && !manager.is_busy(id)?
            }
            _ => !follow,
        };
        manager.export_log(&mut filter, |exported| {
            let text = match format {
                Some(AuditFormat::Jsonl) => json_line(&exported)? + "\n",
                Some(AuditFormat::Csv) => csv_line(&exported.entry)?,
                None if is_array => {
                    let entry = json_line(&Exported { seal: None, ..exported })?;
                    format!("{}  {entry}", std::mem::replace(&mut separator, ",\n"))
                }
                None => text_line(&exported.entry, sandbox_id.is_none()),
            };
            put(&text, false)
        })?;
        if has_ended {
            let end = if separator == "[\n" { "[]\n" } else { "\n]\n" };
            return put(if is_array { end } else { "" }, true).map(|()| 0);
        }
        put("", true)?;
        std::thread::sleep(GLANCE);
        manager.repair()?;
    }
}

fn json_line(exported: &Exported) -> Result<String> {
    serde_json::to_string(exported).map(printable_json).cannot("write JSON")
}

fn csv_line(entry: &Entry) -> Result<String> {
    let Entry { id, sandbox_id, sequence, action, target, result, details, timestamp, hash } = entry;
    csv_row([
        &id.to_string(),
        sandbox_id,
        &sequence.to_string(),
        timestamp,
        action,
        target,
        result,
        details.get(),
        hash,
    ])
}

/// A spreadsheet would run a cell that starts like a formula, so such a cell gets a leading quote.
fn csv_row(cells: [&str; 9]) -> Result<String> {
    let cells = cells.map(|cell| {
        let quote = if cell.trim_start().starts_with(['=', '+', '-', '@']) { "'" } else { "" };
        format!("{quote}{}", printable(cell))
    });
    // Quoting every cell also keeps it whole where `;` separates cells.
    let mut row = csv::WriterBuilder::new()
        .quote_style(csv::QuoteStyle::Always)
        .buffer_capacity(512)
        .from_writer(Vec::new());
    row.write_record(cells).cannot("write CSV")?;
    String::from_utf8(row.into_inner().cannot("write CSV")?).cannot("write CSV")
}

fn text_line(entry: &Entry, with_sandbox: bool) -> String {
    let details: Value = serde_json::from_str(entry.details.get()).unwrap_or_default();
    let text = |key: &str| details[key].as_str();
    let words = |argv: &Vec<Value>| command_line(&argv.iter().filter_map(Value::as_str).collect::<Vec<_>>());
    let notes = [
        text("to").map(|to| format!("to {to}")),
        details["argv"].as_array().map(words),
        text("message").or(text("phase")).or(text("status")).map(str::to_owned),
        text("operation").filter(|_| entry.action == "file-write").map(str::to_owned),
        details["exitCode"].as_i64().map(|code| format!("exit {code}")),
        details["bytesSent"]
            .as_u64()
            .map(|sent| format!("{sent} bytes out, {} in", details["bytesReceived"])),
        text("error").map(str::to_owned),
        details["missing"].as_bool().map(|_| "missing".into()),
        details["count"].as_u64().map(|count| format!("{count} times")),
        details["pid"].as_u64().map(|pid| format!("pid {pid}")),
    ];
    let notes = notes.into_iter().flatten().collect::<Vec<_>>().join("; ");
    let notes = if notes.is_empty() { notes } else { format!("  ({notes})") };
    let sandbox = if with_sandbox { format!("{:.8}  ", entry.sandbox_id) } else { String::new() };
    let line = format!("{}  {sandbox}{:17}  {}{notes}", entry.timestamp, entry.action, entry.target);
    format!("{}\n", printable(&line))
}
