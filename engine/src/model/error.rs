//! What can go wrong, in words that hold no password and no row content.

use std::fmt;

use deadpool_postgres::PoolError;
use serde::Serialize;
use tokio_postgres::error::{DbError, SqlState};

use super::printable;

/// The error of a host's own guard, completion step or handler.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// A result whose error is [`Error`] unless said otherwise.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call did not do its work. Waiting and held buckets are not errors: see [`crate::Outcome`].
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A setting is wrong.
    #[error(transparent)]
    Config(#[from] ConfigError),
    /// The request or the table cannot be handled as it is.
    #[error("{0}")]
    Refused(Problem),
    /// The schema is missing, or older than this program.
    #[error("schema {schema} is at version {found} and this program needs {needed}; run `pgretire migrate`")]
    NotMigrated {
        /// The PostgreSQL schema.
        schema: String,
        /// The installed version: 0 if there is none.
        found: i32,
        /// The version that this program was built for.
        needed: i32,
    },
    /// The schema was migrated by a later release.
    #[error(
        "schema {schema} is at version {found}, newer than the {needed} that this program knows; \
         upgrade pgretire (`cargo install pgretire-cli`, or your package manager)"
    )]
    SchemaTooNew {
        /// The PostgreSQL schema.
        schema: String,
        /// The installed version.
        found: i32,
        /// The version that this program was built for.
        needed: i32,
    },
    /// The pool leads to a pooler that shares server connections between clients.
    #[error(
        "the connection goes through a pooler in transaction mode, where pgretire's locks would not \
         hold; connect directly or through a session pool (`admit` works through any pooler)"
    )]
    TransactionPooler,
    /// The server or the connection to it failed.
    #[error(transparent)]
    Database(DatabaseError),
    /// Something else failed; the text gives the cause.
    #[error("{}", printable(.0))]
    Failed(String),
}

impl Error {
    pub(crate) fn refused(found: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self::Refused(Problem::new(found, remedy))
    }

    /// Whether the schema is another release's.
    pub(crate) fn is_schema_mismatch(&self) -> bool {
        matches!(self, Self::NotMigrated { .. } | Self::SchemaTooNew { .. })
    }

    /// The SQLSTATE, if the server raised this error.
    pub fn code(&self) -> Option<&SqlState> {
        match self {
            Self::Database(error) => error.inner().code(),
            _ => None,
        }
    }
}

impl From<tokio_postgres::Error> for Error {
    fn from(error: tokio_postgres::Error) -> Self {
        Self::Database(error.into())
    }
}

impl From<PoolError> for Error {
    fn from(error: PoolError) -> Self {
        match error {
            PoolError::Backend(error) => error.into(),
            other => Self::Failed(format!("no connection from the pool: {other}")),
        }
    }
}

impl From<BoxError> for Error {
    fn from(error: BoxError) -> Self {
        match error.downcast::<tokio_postgres::Error>() {
            Ok(error) => (*error).into(),
            Err(error) => match error.downcast::<Self>() {
                Ok(error) => *error,
                Err(error) => Self::Failed(error.to_string()),
            },
        }
    }
}

/// Something that pgretire will not decide by itself, and what an operator can do about it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Problem {
    /// What was found.
    pub found: String,
    /// What to do.
    pub remedy: String,
}

impl Problem {
    /// Pairs a finding with its remedy.
    pub fn new(found: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self { found: found.into(), remedy: remedy.into() }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}; {}", printable(&self.found), printable(&self.remedy))
    }
}

impl std::error::Error for Problem {}

/// A wrong setting.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, thiserror::Error)]
#[error("{}{key}: {problem}", .section.as_ref().map(|name| format!("{}: ", printable(name))).unwrap_or_default())]
pub struct ConfigError {
    /// The name of the family or sweep that has the setting; `None` for a general one.
    pub section: Option<String>,
    /// The setting, as the config file spells it.
    pub key: &'static str,
    /// What is wrong, and the remedy.
    pub problem: Problem,
}

impl ConfigError {
    /// A wrong setting of the named family or sweep, or a general one.
    pub fn new(section: Option<&str>, key: &'static str, problem: Problem) -> Self {
        Self { section: section.map(str::to_owned), key, problem }
    }
}

/// A driver error that prints the server's message and leaves out what could quote a row.
pub struct DatabaseError(tokio_postgres::Error);

impl DatabaseError {
    /// The driver's error, whose detail may hold row content.
    pub fn inner(&self) -> &tokio_postgres::Error {
        &self.0
    }
}

impl From<tokio_postgres::Error> for DatabaseError {
    fn from(error: tokio_postgres::Error) -> Self {
        Self(error)
    }
}

impl fmt::Display for DatabaseError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(server) = self.0.as_db_error() else {
            return match std::error::Error::source(&self.0) {
                Some(cause) => write!(f, "{}: {}", self.0, printable(&cause.to_string())),
                None => self.0.fmt(f),
            };
        };
        let code = server.code().code();
        let mut message = server.message();
        let mut cut = "";
        if is_raised_by_user(server) {
            let function = server.where_().and_then(|context| context.lines().next()).unwrap_or("a function");
            return write!(f, "{} raised an error; the server's log has it (SQLSTATE {code})", printable(function));
        }
        // The value that caused it is in quotes, or after a colon.
        if is_about_a_value(server)
            && let Some(value) = message.find(['"', '«', '»', ':'])
        {
            (message, cut) = (message[..value].trim_end(), " …");
        }
        write!(f, "{}{cut} (SQLSTATE {code})", printable(message))
    }
}

/// From `RAISE` in a trigger or function that is not pgretire's. Its message may say anything.
pub(crate) fn is_raised_by_user(error: &DbError) -> bool {
    error.routine() == Some("exec_stmt_raise") && !error.constraint().is_some_and(|name| name.starts_with("pgretire_"))
}

/// A data exception, or a syntax error in a value such as a `tsquery`: one in SQL has a position.
pub(crate) fn is_about_a_value(error: &DbError) -> bool {
    let code = error.code().code();
    code.starts_with("22") || matches!(code, "42601" | "42602") && error.position().is_none()
}

impl fmt::Debug for DatabaseError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for DatabaseError {}
