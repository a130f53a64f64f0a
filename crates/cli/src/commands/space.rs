//! `cleanup` and `retention`.

use std::time::Duration;

use holdpen_manager::space::Retention;
use holdpen_manager::{Cleaned, Manager};
use holdpen_model::Result;
use holdpen_model::text::printable;
use holdpen_model::time::Timestamp;
use holdpen_model::units::Unit;

use crate::args::Limit;
use crate::print::{Printer, counted, say};

pub fn cleanup(manager: &Manager, older_than: u64, printer: Printer) -> Result<i32> {
    let cleaned = manager.clean(Timestamp::now().before(Duration::from_millis(older_than)), true)?;
    cleaned.errors.iter().for_each(|error| say(error));
    for id in cleaned.unapplied_forks.iter().filter(|_| !printer.json) {
        say(&format!(
            "the fork {id:.8} stays, since it has changes; `holdpen apply` or `holdpen destroy` it"
        ));
    }
    printer.result(&cleaned, || {
        let name = |id: &String| manager.sandbox_by_id(id).map(|own| format!("\n  {}", printable(&own.name)));
        let (count, names) =
            (cleaned.destroyed.len(), cleaned.destroyed.iter().flat_map(name).collect::<String>());
        format!(
            "Destroyed {count} idle sandbox{}, {}{names}",
            if count == 1 { "" } else { "es" },
            removed(&cleaned)
        )
    })?;
    Ok(i32::from(!cleaned.errors.is_empty()))
}

fn removed(cleaned: &Cleaned) -> String {
    let logs = Some(cleaned.removed_logs as usize).filter(|count| *count > 0);
    let logs = logs
        .map(|count| format!(" and {} of destroyed sandboxes", counted(count, "log")))
        .unwrap_or_default();
    format!(
        "removed {}{logs}, and freed {}",
        counted(cleaned.removed_runs as usize, "finished run"),
        Unit::Size(1).format(cleaned.freed_bytes)
    )
}

pub fn retention(
    manager: &Manager,
    age: Option<Limit>,
    size: Option<Limit>,
    printer: Printer,
) -> Result<i32> {
    let old = Retention::read(manager.home())?;
    let new = Retention { age: age.map_or(old.age, |age| age.0), size: size.map_or(old.size, |size| size.0) };
    if age.or(size).is_some() {
        // On a full disk it can be saved only once it has made room.
        let saved = new.save(manager.home());
        if saved.is_ok() || manager.home().is_full() && new.is_sound() {
            let cleaned = manager.retain(new)?;
            cleaned.errors.iter().for_each(|error| say(error));
            if cleaned.removed_runs + cleaned.removed_logs > 0 {
                say(&removed(&cleaned));
            }
        }
        saved.or_else(|_| new.save(manager.home()))?;
    }
    printer.result(&new, || format!("holdpen keeps {}", describe(new)))
}

pub fn describe(Retention { age, size }: Retention) -> String {
    let parts = [age.map(|age| Unit::Milliseconds.format(age)), size.map(|size| Unit::Size(1).format(size))];
    match parts.into_iter().flatten().collect::<Vec<_>>() {
        limits if limits.is_empty() => "everything, until `holdpen cleanup`".into(),
        limits => format!("at most {} of the past", limits.join(" and ")),
    }
}
