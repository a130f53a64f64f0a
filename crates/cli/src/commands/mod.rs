//! What each command does.

mod audit;
mod detached;
mod drafts;
mod execute;
mod info;
mod installation;
mod machine;
mod monitor;
mod outcome;
mod quota;
mod requests;
mod sandboxes;
mod servers;
mod snapshots;

use clap::CommandFactory;
use holdpen_manager::{Change, Decision, Manager};
use holdpen_model::Result;

use crate::args::{Cli, Command, DbCommand};
use crate::print::{Printer, written};

/// Returns the exit status.
pub fn dispatch(command: Command, printer: Printer) -> Result<i32> {
    let manager = Manager::open;
    match command {
        Command::Run(args) => execute::run(*args, printer),
        Command::Exec(args) => execute::exec(&manager()?, *args, printer),
        Command::Ps(of) => detached::ps(&manager()?, &of.id, printer),
        Command::Logs { of, follow } => detached::logs(&manager()?, &of, follow, printer),
        Command::Wait(of) => detached::wait(&manager()?, &of, printer),
        Command::Kill { of, signal } => detached::kill(&manager()?, &of, signal, printer),
        Command::Create(args) => sandboxes::create(&manager()?, *args, printer),
        Command::List { active, status, runs } => {
            let status = if active { Some("active") } else { status.as_deref() };
            info::list(&manager()?, status.and_then(|status| status.parse().ok()), runs, printer)
        }
        Command::Info(of) => info::info(&manager()?, &of.id, printer),
        Command::Why { id, kind, target } => info::why(&manager()?, &id, &kind, &target, printer),
        Command::Allow(args) => sandboxes::change(&manager()?, *args, Change::Allow, printer),
        Command::Revoke(args) => sandboxes::change(&manager()?, *args, Change::Revoke, printer),
        Command::Cp { source, destination } => sandboxes::copy(&manager()?, &source, &destination, printer),
        Command::Snapshot(of) => snapshots::snapshot(&manager()?, &of.id, printer),
        Command::Diff(args) => snapshots::diff(&manager()?, &args, printer),
        Command::Undo(args) => snapshots::undo(&manager()?, args, printer),
        Command::Learn(args) => drafts::learn(*args, printer),
        Command::Import(args) => drafts::import(args, printer),
        Command::Quota(args) => quota::quota(&manager()?, &args, printer),
        Command::Stop(of) => sandboxes::stop(&manager()?, &of.id, printer),
        Command::Monitor { id, follow } => monitor::monitor(&manager()?, &id, follow, printer),
        Command::Resume(of) => sandboxes::resume(&manager()?, &of.id, printer),
        Command::Console { listen } => servers::console(listen, printer),
        Command::Destroy(of) => sandboxes::destroy(&manager()?, &of.id, printer),
        Command::Cleanup { older_than } => sandboxes::cleanup(&manager()?, older_than, printer),
        Command::Audit(args) => audit::audit(args, printer),
        Command::Profiles { name } => info::profiles(name.as_deref(), printer),
        Command::Pending { id } => requests::pending(&manager()?, id.as_deref(), printer),
        Command::Approve { request, once } => requests::answer(
            &manager()?,
            &request,
            &if once { Decision::ApproveOnce } else { Decision::Approve },
            printer,
        ),
        Command::Deny { request, reason } => {
            requests::answer(&manager()?, &request, &Decision::Deny(reason), printer)
        }
        Command::Serve(args) => servers::serve(args),
        Command::Mcp(args) => servers::mcp(*args),
        Command::Status => machine::status(&manager()?, printer),
        Command::Doctor { apparmor_profile: true } => machine::apparmor_profile(printer),
        Command::Doctor { .. } => machine::doctor(printer),
        Command::Db(DbCommand::Init) => machine::init_database(&manager()?, printer),
        Command::Link { folder } => installation::link(folder, printer),
        Command::Manual { folder } => installation::manual(&folder),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "holdpen", &mut script);
            written(holdpen_sys::stdio::write_all(std::io::stdout(), &script)).map(|()| 0)
        }
    }
}
