//! Why a call of the writer side did nothing.

use tokio_postgres::error::SqlState;

/// The error of the calls that run in the caller's transaction.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum BatchError {
    /// The rules do not allow it. Nothing changed, and the transaction is still usable.
    #[error(transparent)]
    Refused(#[from] Refusal),
    /// The call failed; roll back. Above READ COMMITTED, SQLSTATE 40001 asks for another try.
    #[error(transparent)]
    Failed(#[from] pgretire::Error),
}

impl BatchError {
    /// The refusal, if this is one.
    pub fn refusal(&self) -> Option<Refusal> {
        if let Self::Refused(refusal) = self { Some(*refusal) } else { None }
    }
}

impl From<tokio_postgres::Error> for BatchError {
    fn from(error: tokio_postgres::Error) -> Self {
        match error.as_db_error().and_then(|server| Refusal::from_constraint(server.constraint()?)) {
            Some(refusal) => refusal.into(),
            None if error.code() == Some(&SqlState::CHARACTER_NOT_IN_REPERTOIRE) => Refusal::InvalidText.into(),
            None => Self::Failed(error.into()),
        }
    }
}

/// Lists each refusal once, with its name in SQL and its message.
macro_rules! refusals {
    ($($variant:ident, $name:literal, $message:literal;)*) => {
        /// A request that the rules do not allow. Its message can be shown to the service's user.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, thiserror::Error)]
        #[non_exhaustive]
        pub enum Refusal {
            $(#[doc = concat!("`pgretire_", $name, "`: ", $message, ".")] #[error($message)] $variant,)*
        }

        impl Refusal {
            /// The constraint name that the SQL error carries. It never changes.
            pub fn constraint(self) -> &'static str {
                match self {
                    $(Self::$variant => concat!("pgretire_", $name),)*
                }
            }

            /// The refusal behind a SQL error's constraint name, for hosts that use another driver.
            pub fn from_constraint(name: &str) -> Option<Self> {
                [$(Self::$variant),*].into_iter().find(|refusal| refusal.constraint() == name)
            }
        }
    };
}

refusals! {
    UnknownFile, "unknown_file", "there is no such file";
    FileDeleted, "file_deleted", "the file has been deleted";
    EmptyFile, "empty_file", "the file has no lines";
    UploadIncomplete, "upload_incomplete", "the upload of the file is not complete";
    UnknownBatch, "unknown_batch", "there is no such batch";
    BatchDeleted, "batch_deleted", "the batch has been deleted";
    BatchFinished, "batch_finished", "the batch has finished";
    BatchUnfinished, "batch_unfinished", "the batch has not finished";
    RequestsPending, "requests_pending", "the batch has requests without an answer; cancel it to end it early";
    LeaseLost, "lease_lost", "the request was retried, answered or claimed again since it was leased";
    LeaseOutOfRange, "lease_out_of_range", "a lease lasts at most 7 days";
    NotDeleted, "not_deleted", "it has not been deleted";
    PastUndeleteWindow, "past_undelete_window", "it is too late to undo the deletion";
    OnHold, "on_hold", "the results are under a legal hold, and a retry would erase them";
    UnknownRequest, "unknown_request", "a retry must name at least one line, and only lines of the batch";
    RequestNotPending, "request_not_pending", "an answer is for a line that is not waiting for one";
    ExpiryOutOfRange, "expiry_out_of_range", "the expiry must be positive and at most the service's maximum";
    PageOutOfRange, "page_out_of_range", "a page or a claim holds 1 to 100,000 items, and a page starts after line 0 or later";
    InvalidText, "invalid_text", "text may hold no NUL, and an owner or an object key has 1 to 1,024 bytes";
    ObjectKeyInUse, "object_key_in_use", "another file has or had the same stored object";
    InputRetiring, "input_retiring", "the file has expired and its content is being removed";
    InputExpired, "input_expired", "the file has expired and its content is gone";
    ResultsRetiring, "results_retiring", "the batch has expired and its results are being removed";
    ResultsExpired, "results_expired", "the batch has expired and its results are gone";
    PastRetryCutoff, "past_retry_cutoff", "the batch or its file is too close to expiry for a retry";
    WeekMissing, "week_missing", "no partition is registered for the week; `pgretire run` creates them";
    SettingsMissing, "settings_missing", "the database holds no settings; `pgretire migrate` stores them";
    RowsMissing, "rows_missing", "rows are missing from a week that pgretire has not retired";
}
