//! The one error type: a code for programs, and a message that gives people the cause and the fix.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
#[non_exhaustive]
pub enum ErrorCode {
    SandboxUnavailable,
    WorkspaceNotFound,
    WorkspaceExists,
    PermissionDenied,
    ExecutionFailed,
    FileNotFound,
    FileWriteFailed,
    CleanupFailed,
    ConfigInvalid,
    QuotaExceeded,
    FileExists,
    FileTooLarge,
    IsADirectory,
    NotADirectory,
    DirectoryNotEmpty,
    WaitTimedOut,
}

impl ErrorCode {
    /// `None` where no code says more than that the operation has failed.
    #[doc(hidden)]
    pub fn of_file(cause: std::io::ErrorKind) -> Option<Self> {
        use std::io::ErrorKind as Kind;
        Some(match cause {
            Kind::NotFound => Self::FileNotFound,
            Kind::PermissionDenied | Kind::ReadOnlyFilesystem => Self::PermissionDenied,
            Kind::AlreadyExists => Self::FileExists,
            Kind::FileTooLarge => Self::FileTooLarge,
            Kind::IsADirectory => Self::IsADirectory,
            Kind::NotADirectory => Self::NotADirectory,
            Kind::DirectoryNotEmpty => Self::DirectoryNotEmpty,
            Kind::QuotaExceeded | Kind::StorageFull => Self::QuotaExceeded,
            Kind::InvalidInput => Self::ConfigInvalid,
            _ => return None,
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Error {
    pub code: ErrorCode,
    pub message: String,
}

impl Error {
    pub fn new(code: ErrorCode, message: impl Into<String>) -> Self {
        Self { code, message: message.into() }
    }

    /// For showing it. A message may quote a value of any length, and its end holds the advice.
    #[doc(hidden)]
    #[must_use]
    pub fn shortened(&self) -> Self {
        const KEPT: usize = 4096;
        let text = &self.message;
        let (start, end) =
            (text.floor_char_boundary(KEPT), text.ceil_char_boundary(text.len().saturating_sub(KEPT)));
        Self::new(
            self.code,
            if start < end { format!("{}…{}", &text[..start], &text[end..]) } else { text.clone() },
        )
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorCode::ConfigInvalid, message)
    }

    pub fn unavailable(message: impl Into<String>) -> Self {
        Self::new(ErrorCode::SandboxUnavailable, message)
    }

    pub fn failed(message: impl Into<String>) -> Self {
        Self::new(ErrorCode::ExecutionFailed, message)
    }

    /// Says where the error arose, such as in which file.
    #[must_use]
    pub fn within(self, place: impl fmt::Display) -> Self {
        Self::new(self.code, format!("{place}: {}", self.message))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

/// Names the step that failed: "cannot STEP: CAUSE".
pub trait Context<T>: Sized {
    fn cannot_as(self, code: ErrorCode, step: impl fmt::Display) -> Result<T>;

    fn cannot(self, step: impl fmt::Display) -> Result<T> {
        self.cannot_as(ErrorCode::ExecutionFailed, step)
    }
}

impl<T, E: fmt::Display> Context<T> for Result<T, E> {
    fn cannot_as(self, code: ErrorCode, step: impl fmt::Display) -> Result<T> {
        self.map_err(|cause| Error::new(code, format!("cannot {step}: {cause}")))
    }
}

/// For an error that is dropped on purpose. It leaves a line among the diagnostics of `HOLDPEN_LOG`.
pub trait OrLog<T> {
    /// `step` reads as in "cannot STEP", and must hold no secret.
    fn or_log(self, step: impl fmt::Display) -> Option<T>;
}

impl<T, E: fmt::Display> OrLog<T> for Result<T, E> {
    #[track_caller]
    fn or_log(self, step: impl fmt::Display) -> Option<T> {
        let place = std::panic::Location::caller();
        self.inspect_err(|cause| log::debug!("cannot {step}: {cause} ({}:{})", place.file(), place.line()))
            .ok()
    }
}

/// For removing a file that need not exist.
pub fn allow_missing(removed: std::io::Result<()>) -> std::io::Result<()> {
    match removed {
        Err(cause) if cause.kind() == std::io::ErrorKind::NotFound => Ok(()),
        other => other,
    }
}

/// " (did you mean `x`?)" for the candidate nearest to a misspelt word, or nothing.
pub fn did_you_mean<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> String {
    let word: String = word.to_lowercase().chars().take(64).collect();
    candidates
        .into_iter()
        .map(|candidate| (strsim::jaro_winkler(&word, &candidate.to_lowercase()), candidate))
        .filter(|(likeness, _)| *likeness > 0.8)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, near)| format!(" (did you mean `{near}`?)"))
        .unwrap_or_default()
}
