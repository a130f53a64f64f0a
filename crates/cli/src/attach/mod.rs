//! Joins this process's streams, terminal and signals to a running command.

mod alerts;
#[cfg_attr(not(target_os = "linux"), path = "input_elsewhere.rs")]
mod input;
mod output;
mod prompt;
mod question;
mod screen;
mod signals;
mod terminal;

use std::sync::Arc;
use std::thread::{self, JoinHandle};

use holdpen_model::command::{CommandResult, Wiring};
use holdpen_model::link::{Control, Streams};
use holdpen_model::{Context, Error, OrLog, Result};
use holdpen_supervisor::{CommandHandle, Update};
use holdpen_sys::stdio::{self, Stream, stderr, stdin, stdout};
use rustix::fd::AsFd;

pub use alerts::Alerts;
use holdpen_manager::Captured;
use output::Sink;
pub use prompt::Prompter;
pub use question::confirm;
use signals::Signals;
use terminal::Terminal;

/// Held to use the user's terminal. While a prompt holds it, the command can neither draw nor read there.
static TERMINAL: parking_lot::ReentrantMutex<()> = parking_lot::ReentrantMutex::new(());

pub struct Attachment {
    pub prompter: Option<Prompter>,
    pub alerts: Option<Arc<Alerts>>,
    /// Whether the outputs are collected, in place of being passed through.
    captures: bool,
    terminal: Option<Terminal>,
    signals: Signals,
}

pub struct Outcome {
    pub result: CommandResult,
    pub output: Captured,
    pub errors: Captured,
    /// The result's warnings that were said while the command ran.
    pub said: Vec<String>,
}

impl Attachment {
    /// Call it before this process has a second thread.
    pub fn prepare(captures: bool) -> Result<(Self, Wiring)> {
        if stdio::is_folder(stdin()) {
            return Err(Error::invalid("standard input is a folder; give a file or a pipe"));
        }
        let (terminal, wanted) = if captures { None } else { Terminal::find() }.unzip();
        let joined_output = !captures && stdio::are_outputs_joined();
        let signals = Signals::new().cannot("take over the signals")?;
        Ok((
            Self { prompter: None, alerts: None, captures, terminal, signals },
            Wiring {
                terminal: wanted,
                joined_output,
                keeps_input: false,
                lacks_input: !input::may_have_data(),
            },
        ))
    }

    /// For a wait before the start, when there is no command to pass signals to. It must start no thread.
    pub fn interruptibly<T>(&self, wait: impl FnOnce() -> T) -> T {
        self.signals.release();
        let outcome = wait();
        self.signals.retake();
        outcome
    }

    /// Whether a command can go without us for a moment, since there is no input to feed it.
    pub fn can_wait(&self) -> bool {
        self.prompter.is_none() && self.terminal.is_none() && !input::may_have_data()
    }

    fn sink(&self, stream: Stream) -> Sink {
        if self.captures { Sink::Capture } else { Sink::Stream(stream) }
    }

    /// In place of [`Attachment::follow`], for a command that has ended with all its processes.
    pub fn collect(self, command: &dyn CommandHandle, streams: Streams) -> Result<Outcome> {
        let (result, _) = wait(command, &signals::Forwarder::default(), None)?;
        self.alerts.iter().for_each(|alerts| alerts.finish());
        self.signals.release();
        let [output, errors] =
            [(streams.output, stdout()), (streams.errors, stderr())].map(|(source, stream)| {
                source.map(|source| output::relay(source, self.sink(stream), None).0).unwrap_or_default()
            });
        Ok(Outcome {
            result,
            output,
            errors,
            said: self.alerts.map(|alerts| alerts.said.lock().clone()).unwrap_or_default(),
        })
    }

    /// Returns once the command has ended, and all that it wrote has been passed on.
    pub fn follow(self, command: Arc<dyn CommandHandle>, streams: Streams) -> Result<Outcome> {
        let (output_sink, errors_sink) = (self.sink(stdout()), self.sink(stderr()));
        let terminal = self.terminal.zip(streams.terminal).map(|(terminal, inner)| terminal.join(inner));
        let terminal = terminal.transpose().cannot("relay the terminal")?;
        let signals = self.signals.forward(Arc::clone(&command), terminal.clone())?;
        // Closing `running` tells every relay that the command has ended.
        let (ended, running) = holdpen_sys::local::pipe().cannot("make a pipe")?;
        let ended = Arc::new(ended);

        let relay = |source: Option<_>, sink: Sink| {
            let ended = Arc::clone(&ended);
            source.map(|source| spawn(move || output::relay(source, sink, Some(ended.as_fd())))).transpose()
        };

        let screen = terminal
            .as_ref()
            .and_then(|terminal| terminal.inner().try_clone_to_owned().or_log("duplicate the terminal"));
        let screen_sink = Sink::Stream(terminal.as_ref().map_or(stdout(), |terminal| terminal.screen()));
        let outputs = [
            relay(streams.output, output_sink)?,
            relay(streams.errors, errors_sink)?,
            relay(screen, screen_sink)?,
        ];
        let feed = streams.input.filter(|_| input::may_have_data()).map(|pipe| {
            let ended = Arc::clone(&ended);
            spawn(move || input::relay(pipe, ended.as_fd()))
        });
        let keys = terminal.clone().map(|terminal| spawn(move || terminal.relay_keys(ended.as_fd())));
        let inputs = [feed.transpose()?, keys.transpose()?];

        let finished = wait(&*command, &signals, terminal.as_deref());
        drop(self.prompter);
        self.alerts.iter().for_each(|alerts| alerts.finish());
        signals.stop_forwarding();
        drop(running);
        inputs.into_iter().flatten().for_each(|thread| drop(thread.join()));
        let [(output, output_rest), (errors, errors_rest), (_, screen_rest)] =
            outputs.map(|thread| thread.and_then(|thread| thread.join().ok()).unwrap_or_default());
        let was_ended =
            !finished.as_ref().is_ok_and(|(result, _)| result.error.is_none() && result.signal.is_none());
        if let Some(terminal) = &terminal {
            terminal.restore();
            was_ended.then(|| {
                stdio::write_all(terminal.screen(), screen::reset().as_bytes()).or_log("reset the terminal")
            });
        }

        let (result, leaves_processes) = finished?;
        self.alerts.iter().for_each(|alerts| alerts.repeat_hidden());
        if leaves_processes {
            command.hand_back(Streams {
                input: None,
                output: output_rest,
                errors: errors_rest,
                terminal: screen_rest,
            });
        }
        Ok(Outcome {
            result,
            output,
            errors,
            said: self.alerts.map(|alerts| alerts.said.lock().clone()).unwrap_or_default(),
        })
    }
}

fn wait(
    command: &dyn CommandHandle,
    signals: &signals::Forwarder,
    terminal: Option<&terminal::Joined>,
) -> Result<(CommandResult, bool)> {
    loop {
        match (command.next()?, terminal) {
            (Update::Finished { result, leaves_processes }, _) => return Ok((*result, leaves_processes)),
            (Update::WantsKeyboard, Some(terminal)) => {
                // In the background, this stops us until we are brought to the front.
                command.at_rest(&|| terminal.take_keyboard());
                command.control(Control::GiveKeyboard);
            }
            (Update::WantsKeyboard, None) | (Update::Alerted, _) => {}
            // Only a person can want us stopped. A command that stops itself elsewhere must not hang us.
            (Update::Stopped(_), _)
                if signals.take_stop() || terminal.is_some_and(|one| one.has_keyboard()) =>
            {
                let whole_job = terminal.is_some_and(terminal::Joined::was_suspend_typed);
                command.at_rest(&|| {
                    terminal.iter().for_each(|terminal| terminal.restore());
                    signals.stop_ourselves(whole_job);
                    terminal.iter().for_each(|terminal| terminal.resume());
                });
                command.control(Control::SignalGroup(holdpen_sys::signals::SIGCONT));
            }
            (Update::Stopped(_), _) => {}
        }
    }
}

fn spawn<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<JoinHandle<T>> {
    thread::Builder::new().spawn(work).cannot("start a thread")
}
