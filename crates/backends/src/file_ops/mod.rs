//! Operations on a sandbox's files that no command makes, such as `cp`. The same code runs wherever the files
//! are: in this process, or in the engine of a pod. The caller has checked the policy and written the log.

mod draft;
mod plain;
mod question;
mod transfer;

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::net::Shutdown;
use std::path::Path;
use std::process::{Command, Stdio};

use holdpen_model::{Error, OrLog, RawPath, RawString, Result};
use holdpen_sys::local::Socket;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub use plain::Listed;
pub use question::{Finding, Question, Ruling};
pub use transfer::{End, Unpacked};

/// The longest line of JSON, which may be a whole listing.
const LONGEST_LINE: u64 = 256 << 20;

/// The causes that callers tell apart. Their numbers differ between systems.
const KINDS: [ErrorKind; 7] = [
    ErrorKind::NotFound,
    ErrorKind::PermissionDenied,
    ErrorKind::AlreadyExists,
    ErrorKind::FileTooLarge,
    ErrorKind::IsADirectory,
    ErrorKind::NotADirectory,
    ErrorKind::InvalidInput,
];

/// Paths are absolute and hold no link. Each variant's comment starts with what it returns.
#[derive(Debug, Serialize, Deserialize)]
pub enum FileOperation {
    /// A [`Finding`].
    Judge(Box<Question>),
    /// The path without links, if it is a folder.
    FindFolder(Box<Question>),
    /// Nothing. The file goes to the output.
    Read(RawPath),
    /// [`Listed`] entries, by name.
    List(RawPath),
    /// Its bytes, or 0.
    Length(RawPath),
    /// The bytes that all beneath it takes.
    Size(RawPath),
    /// Nothing.
    MakeFolder(RawPath),
    /// The bytes that the disk has gained. The file comes from the input, and keeps any mode that it had.
    Replace { path: RawPath, length: u64, mode: u32 },
    /// Nothing. The tree goes to the output. Without `is_whole`, only a folder's contents are meant.
    Pack { source: End, is_whole: bool },
    /// What was [`Unpacked`] from the input. In a destination that is a folder, it gets `name`.
    Unpack { destination: End, name: Option<RawString> },
    /// What this Python program prints. It runs outside the wall.
    AskPython(String),
}

type Outcome = Result<Value, Failure>;

#[derive(Serialize, Deserialize)]
struct Failure {
    /// Its place in [`KINDS`].
    kind: Option<usize>,
    message: String,
}

/// What comes back from an engine.
#[derive(Serialize, Deserialize)]
enum Part {
    /// This many bytes of output follow.
    Output(u64),
    Done(Outcome),
}

type Connection = (Socket, Box<dyn std::any::Any>);

/// Gets a path without links, and the step that makes or replaces it, which it must run.
pub type Around<'a> = dyn Fn(&Path, &mut dyn FnMut() -> io::Result<()>) -> io::Result<()> + 'a;

/// Where file operations run.
pub enum Runner<'a> {
    Here,
    /// Also here, with each write passed through the function.
    Noting(Box<Around<'a>>),
    /// Each call gives a new connection to the engine, and what keeps it open.
    Engine(Box<dyn Fn() -> Result<Connection> + 'a>),
}

impl Runner<'_> {
    /// The outer error says that the engine could not be reached.
    pub fn run<T: DeserializeOwned>(&self, operation: FileOperation) -> Result<io::Result<T>> {
        self.run_with(operation, &mut io::empty(), &mut io::sink())
    }

    pub fn run_with<T: DeserializeOwned>(
        &self,
        operation: FileOperation,
        input: &mut dyn BufRead,
        output: &mut dyn Write,
    ) -> Result<io::Result<T>> {
        let done = match self {
            Self::Here => operation.carry_out(input, output, &|_, write| write()),
            Self::Noting(around) => operation.carry_out(input, output, around),
            Self::Engine(connect) => send(&connect()?.0, &operation, input, output).ok_or_else(|| {
                Error::unavailable("the sandbox's engine was lost meanwhile; try again, which starts another")
            })?,
        };
        Ok(done.and_then(|value| Ok(serde_json::from_value(value)?)))
    }
}

impl FileOperation {
    fn carry_out(
        self,
        input: &mut dyn BufRead,
        output: &mut dyn Write,
        around: &Around<'_>,
    ) -> io::Result<Value> {
        Ok(match self {
            Self::Judge(question) => json!(question.judge()),
            Self::FindFolder(question) => json!(question.find_folder()),
            Self::Read(path) => json!(plain::read(&path, output)?),
            Self::List(path) => json!(plain::list(&path)?),
            Self::Length(path) => json!(path.symlink_metadata().map_or(0, |metadata| metadata.len())),
            Self::Size(path) => json!(holdpen_sys::tree::size(&path)),
            Self::MakeFolder(path) => json!(plain::make_folder(&path, around).map(drop)?),
            Self::Replace { path, length, mode } => {
                json!(plain::replace(&path, length, mode, input, around)?)
            }
            Self::Pack { source, is_whole } => json!(transfer::pack(&source, is_whole, output)?),
            Self::Unpack { destination, name } => {
                json!(transfer::unpack(&destination, name.as_deref(), input, around)?)
            }
            Self::AskPython(program) => {
                let said =
                    Command::new("python3").args(["-I", "-c", &program]).stdin(Stdio::null()).output()?;
                json!(String::from_utf8_lossy(&said.stdout))
            }
        })
    }
}

fn write_line(to: &mut dyn Write, message: &impl Serialize) -> io::Result<()> {
    to.write_all((serde_json::to_string(message)? + "\n").as_bytes())
}

fn read_line<T: DeserializeOwned>(from: &mut dyn BufRead) -> io::Result<T> {
    let mut line = Vec::new();
    match from.take(LONGEST_LINE).read_until(b'\n', &mut line)? {
        0 => Err(ErrorKind::UnexpectedEof.into()),
        _ => Ok(serde_json::from_slice(&line)?),
    }
}

fn copy_exactly(from: &mut dyn BufRead, length: u64, to: &mut dyn Write) -> io::Result<()> {
    if io::copy(&mut from.take(length), to)? == length {
        Ok(())
    } else {
        Err(ErrorKind::UnexpectedEof.into())
    }
}

/// `None` if the engine has gone.
fn send(
    mut socket: &Socket,
    operation: &FileOperation,
    input: &mut dyn BufRead,
    output: &mut dyn Write,
) -> Option<io::Result<Value>> {
    write_line(&mut socket, operation)
        .and_then(|()| io::copy(input, &mut socket))
        .or_log("send a file operation")?;
    socket.shutdown(Shutdown::Write).or_log("send a file operation")?;
    let (mut answer, mut bytes) = (BufReader::new(socket), Vec::new());
    loop {
        match read_line(&mut answer).or_log("read a file operation's answer")? {
            Part::Output(length) => {
                bytes.clear();
                copy_exactly(&mut answer, length.min(LONGEST_LINE), &mut bytes)
                    .or_log("read a file operation's output")?;
                if let Err(cause) = output.write_all(&bytes) {
                    return Some(Err(cause));
                }
            }
            Part::Done(outcome) => {
                return Some(outcome.map_err(|Failure { kind, message }| {
                    io::Error::new(
                        kind.and_then(|kind| KINDS.get(kind).copied()).unwrap_or(ErrorKind::Other),
                        message,
                    )
                }));
            }
        }
    }
}

/// The engine's side of one file operation.
#[cfg(target_os = "linux")]
pub(crate) fn serve(mut socket: &Socket) -> io::Result<()> {
    struct Parts<'a>(&'a Socket);
    impl Write for Parts<'_> {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            write_line(&mut self.0, &Part::Output(bytes.len() as u64))?;
            self.0.write_all(bytes).map(|()| bytes.len())
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }

    let (mut input, mut output) =
        (BufReader::new(socket), io::BufWriter::with_capacity(64 << 10, Parts(socket)));
    let done =
        read_line::<FileOperation>(&mut input)?.carry_out(&mut input, &mut output, &|_, write| write());
    // The caller reads only once it has sent everything, so any input that is left must be drained first.
    output.flush().and_then(|()| io::copy(&mut input, &mut io::sink()))?;
    let failure = |cause: io::Error| Failure {
        kind: KINDS.iter().position(|kind| *kind == cause.kind()),
        message: cause.to_string(),
    };
    write_line(&mut socket, &Part::Done(done.map_err(failure)))
}
