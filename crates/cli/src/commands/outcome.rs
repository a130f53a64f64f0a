//! What is said when a command has ended.

use holdpen_manager::Finished;

use holdpen_model::Result;
use holdpen_model::command::{CommandResult, FAILED_BY_HOLDPEN};
use holdpen_model::rules::Refusal;

use crate::attach::Outcome;
use crate::print::{Printer, say, warn};

const MOST_SHOWN: usize = 5;

/// Returns our exit status. The first `warnings_said` warnings came before the command's output.
pub fn conclude(outcome: &Outcome, explains: bool, warnings_said: usize, printer: Printer) -> Result<i32> {
    let Outcome { result, output, errors, said } = outcome;
    let truncated = output.is_cut || errors.is_cut;
    if printer.json {
        return printer.result(&Finished::new(result.clone(), output, errors), String::new);
    }
    result
        .warnings
        .iter()
        .skip(warnings_said)
        .filter(|warning| !said.contains(warning))
        .for_each(|warning| warn(warning));
    explain_refusals(result, explains);
    if result.timed_out {
        say("the command timed out; give it longer with --timeout");
    }
    result.error.iter().for_each(|error| say(error));
    if truncated {
        say("cannot write all of the command's output; check that its destination has room");
    }
    Ok(if truncated && result.exit_code == 0 { FAILED_BY_HOLDPEN } else { result.exit_code })
}

fn explain_refusals(result: &CommandResult, explains: bool) {
    // `git checkout` succeeds although it could not write a protected file, and an agent whatever it was refused.
    let matters = |refusal: &&Refusal| explains || result.exit_code != 0 || refusal.is_of_a_visible_file();
    let mut refusals: Vec<&Refusal> = result.denials.iter().filter(matters).collect();
    refusals.dedup_by(|one, other| one.hint == other.hint && one.has_flag());
    // The last ones are the likeliest cause.
    let (earlier, last) = refusals.split_at(refusals.len().saturating_sub(MOST_SHOWN));
    for refusal in last {
        say(&refusal.summary());
        say(&format!("  to allow it: {}", refusal.hint));
    }
    if !earlier.is_empty() {
        let id = result.sandbox_id.get(..8).unwrap_or_default();
        say(&format!("more was refused; `holdpen audit {id} --denied` lists it all"));
    }
}
