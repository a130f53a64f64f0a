//! What each command does.

mod audit;
mod detached;
mod diff;
mod drafts;
mod execute;
mod forks;
mod info;
mod installation;
mod machine;
mod monitor;
mod outcome;
mod quota;
mod report;
mod requests;
mod sandboxes;
mod servers;
mod snapshots;
mod space;
mod tokens;
mod trust;

use clap::CommandFactory;
use holdpen_manager::{Change, Decision, Manager};
use holdpen_model::Result;

use crate::args::{Cli, CliCommand, DbCommand};
use crate::print::{Printer, written};

/// Returns the exit status.
pub fn dispatch(command: CliCommand, printer: Printer) -> Result<i32> {
    let manager = Manager::open;
    match command {
        CliCommand::Run(args) => execute::run(*args, printer),
        CliCommand::Exec(args) => execute::exec(&manager()?, *args, printer),
        CliCommand::Ps(of) => detached::ps(&manager()?, &of.id, printer),
        CliCommand::Logs { of, follow } => detached::logs(&manager()?, &of, follow, printer),
        CliCommand::Wait(of) => detached::wait(&manager()?, &of, printer),
        CliCommand::Kill { of, signal } => detached::kill(&manager()?, &of, signal, printer),
        CliCommand::Create(args) => sandboxes::create(&manager()?, *args, printer),
        CliCommand::List { active, status, runs } => {
            let status = if active { Some("active") } else { status.as_deref() };
            info::list(&manager()?, status.and_then(|status| status.parse().ok()), runs, printer)
        }
        CliCommand::Info(of) => info::info(&manager()?, &of.id, printer),
        CliCommand::Why { id, kind, target } => info::why(&manager()?, &id, &kind, &target, printer),
        CliCommand::Allow(args) => sandboxes::change(&manager()?, *args, Change::Allow, printer),
        CliCommand::Revoke(args) => sandboxes::change(&manager()?, *args, Change::Revoke, printer),
        CliCommand::Cp { source, destination } => {
            sandboxes::copy(&manager()?, &source, &destination, printer)
        }
        CliCommand::Snapshot(args) => snapshots::snapshot(&manager()?, &args, printer),
        CliCommand::Snapshots(args) => snapshots::list(&manager()?, &args, printer),
        CliCommand::Fork { id, name } => forks::fork(&manager()?, &id, &name, printer),
        CliCommand::Apply(args) => forks::apply(&manager()?, &args, printer),
        CliCommand::Diff(args) => diff::diff(&manager()?, &args, printer),
        CliCommand::Undo(args) => snapshots::undo(&manager()?, args, printer),
        CliCommand::Learn(args) => drafts::learn(*args, printer),
        CliCommand::Import(args) => drafts::import(args, printer),
        CliCommand::Trust { yes } => trust::trust(yes, printer),
        CliCommand::Untrust => trust::untrust(printer),
        CliCommand::Report { id, format } => report::report(&manager()?, &id, format, printer),
        CliCommand::Quota(args) => quota::quota(&manager()?, &args, printer),
        CliCommand::Stop(of) => sandboxes::stop(&manager()?, &of.id, printer),
        CliCommand::Monitor { id, follow } => monitor::monitor(&manager()?, &id, follow, printer),
        CliCommand::Resume(of) => sandboxes::resume(&manager()?, &of.id, printer),
        CliCommand::Console { listen } => servers::console(listen, printer),
        CliCommand::Destroy { id, yes } => sandboxes::destroy(&manager()?, &id, yes, printer),
        CliCommand::Cleanup { older_than } => space::cleanup(&manager()?, older_than, printer),
        CliCommand::Audit(args) => audit::audit(args, printer),
        CliCommand::Profiles { name } => info::profiles(name.as_deref(), printer),
        CliCommand::Pending { id } => requests::pending(&manager()?, id.as_deref(), printer),
        CliCommand::Approve { request, once } => requests::answer(
            &manager()?,
            &request,
            &if once { Decision::ApproveOnce } else { Decision::Approve },
            printer,
        ),
        CliCommand::Deny { request, reason } => {
            requests::answer(&manager()?, &request, &Decision::Deny(reason), printer)
        }
        CliCommand::Serve(args) => servers::serve(*args),
        CliCommand::Token(command) => tokens::manage(&manager()?, command, printer),
        CliCommand::Mcp(args) => servers::mcp(*args),
        CliCommand::Retention { age, size } => space::retention(&manager()?, age, size, printer),
        CliCommand::Status => machine::status(&manager()?, printer),
        CliCommand::Doctor { apparmor_profile: true } => machine::apparmor_profile(printer),
        CliCommand::Doctor { .. } => machine::doctor(printer),
        CliCommand::Db(DbCommand::Init) => machine::init_database(&manager()?, printer),
        CliCommand::Link { folder } => installation::link(folder, printer),
        CliCommand::Manual { folder } => installation::manual(&folder),
        CliCommand::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "holdpen", &mut script);
            written(holdpen_sys::stdio::write_all(std::io::stdout(), &script)).map(|()| 0)
        }
    }
}
