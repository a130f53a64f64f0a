//! `run` and `exec`.

use std::ffi::OsString;
use std::fs::File;
use std::io::{IsTerminal, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use holdpen_manager::{Job, Manager, OneOff, RunPlan, Sandbox, Sources, StateHome, Tally};

use holdpen_model::text::show;
use holdpen_model::{Context, Result, line};
use holdpen_supervisor::CommandHandle;
use serde_json::json;

use super::{forks, outcome, sandboxes, snapshots, trust};
use crate::args::{ExecArgs, RunArgs, env_rules};
use crate::attach::{Alerts, Attachment, Outcome, Prompter};
use crate::print::{self, Printer};

/// Starting and ending the relays' threads would add a tenth to a command that is over this soon.
const BRIEF: Duration = Duration::from_millis(4);

pub fn run(args: RunArgs, printer: Printer) -> Result<i32> {
    let RunArgs { argv, report, fork: forks, no_saved_policy, policy } = args;
    let one = OneRun { sources: policy.sources()?, argv, report, forks, uses_saved_policy: !no_saved_policy };
    let (sandbox, outcome, said) = run_once(one, printer, None)?;
    outcome::conclude(&outcome, sandbox.policy.permissions.explain, said, printer)
}

pub struct OneRun {
    pub sources: Sources,
    pub argv: Vec<OsString>,
    pub report: Option<PathBuf>,
    pub forks: bool,
    pub uses_saved_policy: bool,
}

/// With `answer`, the command's requests go to that, by their ticket, and not to a person. Also returns how
/// many of the result's warnings have been said.
pub fn run_once(
    OneRun { sources, argv, report, forks, uses_saved_policy }: OneRun,
    printer: Printer,
    mut answer: Option<&mut dyn FnMut(String) -> Result<()>>,
) -> Result<(Sandbox, Outcome, usize)> {
    let home = StateHome::from_environment()?;
    let saved = if uses_saved_policy { trust::saved_policies(&home)? } else { Default::default() };
    let sources = Sources { report: report.clone(), saved, ..sources };
    // Made first, so that the wall can protect it.
    let report = report.map(|path| File::create(&path).cannot(format_args!("write {}", show(&path))));
    let report = report.transpose()?;
    let plan = RunPlan::new(home, sources)?;
    let plan = if forks { plan.forked()? } else { plan };
    let (mut attachment, wiring) = Attachment::prepare(printer.json)?;
    let ticket = Prompter::ticket()?;
    let job = Job { argv, wiring, ticket: Some(ticket.clone()), ..Job::default() };
    let run = OneOff::prepare(plan, job)?;
    let command = Arc::clone(&run.command) as Arc<dyn CommandHandle>;
    attachment.alerts = Some(Alerts::follow(&run.sandbox, &command));
    let mut cleared = || {
        if run.sandbox.policy.settings.snapshot {
            attachment.interruptibly(|| run.take_snapshot())?.iter().for_each(snapshots::warn_of_gaps);
        }
        if !run.sandbox.policy.permissions.ask.is_on() {
            return run.command.await_approvals(&|| true);
        }
        run.serve()?;
        match &mut answer {
            Some(answer) => answer(ticket.clone())?,
            None => {
                let project = uses_saved_policy.then(trust::project_file).transpose()?;
                attachment.prompter = Some(Prompter::start(ticket.clone(), project)?);
            }
        }
        attachment.interruptibly(|| run.command.await_approvals(&|| true))
    };
    let streams = match cleared().and_then(|()| run.command.start()) {
        Ok(streams) => streams,
        Err(error) => {
            run.finish();
            return Err(error);
        }
    };

    sandboxes::tell_ports(&run.sandbox);
    let said = say_warnings(&*run.command, printer);
    let outcome = if attachment.can_wait() && run.command.ends_within(BRIEF) {
        attachment.collect(&*run.command, streams)?
    } else {
        run.serve()?;
        attachment.follow(command, streams)?
    };
    let sandbox = run.sandbox.clone();
    match run.count_changes() {
        Ok(Some(tally)) if !printer.json => tell_changes(tally, &sandbox.id),
        Ok(_) => {}
        Err(error) => print::warn(&error.message),
    }
    if !printer.json {
        run.take_notice().iter().for_each(|notice| print::say(notice));
    }
    run.hand_over().iter().for_each(|warning| print::warn(warning));
    // An agent's own last words say how to resume it outside.
    if !printer.json && outcome.result.exit_code == 0 && std::io::stdout().is_terminal() {
        run.afterwards.iter().for_each(|text| print::say(text));
    }
    run.finish();
    if forks && !printer.json {
        forks::tell_changes(&sandbox).unwrap_or_else(|error| print::warn(&error.message));
    }
    if let Some(mut report) = report {
        writeln!(report, "{}", print::pretty(&outcome.result)?).cannot("write the report")?;
    }
    Ok((sandbox, outcome, said))
}

fn tell_changes(tally: Tally, id: &str) {
    let counts = [(tally.paths, "path"), (tally.refs, "git ref")].into_iter().filter(|(count, _)| *count > 0);
    let what = counts.map(|(count, noun)| print::counted(count, noun)).collect::<Vec<_>>().join(" and ");
    let verb = if tally.paths + tally.refs == 1 { "has" } else { "have" };
    if !what.is_empty() {
        print::say(&format!(
            "{what} {verb} changed; see `holdpen diff {id:.8}`, and take that back with `holdpen undo {id:.8}`"
        ));
    }
}

pub fn exec(manager: &Manager, args: ExecArgs, printer: Printer) -> Result<i32> {
    let sandbox = manager.find_usable(&args.id)?;
    let job = match (args.line, args.code, args.file) {
        (Some(text), ..) => Job { argv: line::arguments(&text), ..Job::default() },
        (_, Some(code), _) => manager.host_env.code_job(&sandbox, &code)?,
        (.., Some(file)) => manager.host_env.file_job(&file)?,
        _ if args.argv.is_empty() => manager.host_env.shell_job(&sandbox),
        _ => Job { argv: args.argv, ..Job::default() },
    };
    let env =
        env_rules(&args.env)?.into_iter().map(|rule| (rule.name, rule.value.map(|value| value.0))).collect();
    let job = Job { cwd: args.cwd, env, timeout: args.timeout.map(|limit| limit.0), ..job };
    if args.detach {
        let (command, _) = manager.exec(&sandbox, job, true)?;
        command.warnings().iter().for_each(|warning| print::warn(warning));
        let id = command.command_id;
        return printer.result(&json!({ "commandId": id, "sandboxId": sandbox.id }), || id.to_string());
    }
    let (mut attachment, wiring) = Attachment::prepare(printer.json)?;
    let ticket = Prompter::ticket()?;
    attachment.prompter =
        sandbox.policy.permissions.ask.is_on().then(|| Prompter::start(ticket.clone(), None)).transpose()?;
    let job = Job { wiring, ticket: Some(ticket), ..job };
    let (command, streams) = attachment.interruptibly(|| manager.exec(&sandbox, job, false))?;
    let said = say_warnings(&command, printer);
    let command = Arc::new(command) as Arc<dyn CommandHandle>;
    attachment.alerts = Some(Alerts::follow(&sandbox, &command));
    outcome::conclude(
        &attachment.follow(command, streams)?,
        sandbox.policy.permissions.explain,
        said,
        printer,
    )
}

/// Returns how many of the result's warnings its user will already have seen.
fn say_warnings(command: &dyn CommandHandle, printer: Printer) -> usize {
    let warnings = if printer.json { Vec::new() } else { command.warnings() };
    warnings.iter().for_each(|warning| print::warn(warning));
    warnings.len()
}
