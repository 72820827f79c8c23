//! A family as one engine knows it.

use std::collections::{HashMap, HashSet};
use std::sync::Mutex as SyncMutex;

use tokio::sync::Mutex;
use tokio::time::Instant;
use tokio_postgres::error::SqlState;

use super::engine::lock;
use super::exports::ExportMemory;
use super::log::Retries;
use super::upkeep::Synced;
use crate::catalog::{Reads, Table};
use crate::db::Session;
use crate::model::{ConfigError, Error, FamilySpec, Moment, Result, Rule, Settings};
use crate::provision::Context;
use crate::registry::Survey;
use crate::retire::{GroupSize, reads_parent};

/// A family, and what this engine remembers of it.
pub(crate) struct Family {
    pub spec: FamilySpec,
    pub digest: String,
    pub(super) memory: Mutex<Memory>,
    /// What the last visit found. `Beginning` if it found no table to write to.
    pub(super) covered_until: SyncMutex<Option<Moment>>,
    refusal: SyncMutex<Option<Refusal>>,
}

/// Forgetting any of this costs only time.
#[derive(Default)]
pub(super) struct Memory {
    pub synced: Option<Synced>,
    pub adoption: Retries,
    pub creations: HashMap<Moment, Retries>,
    pub widening: Retries,
    pub retirements: HashMap<i32, Retries>,
    pub group_size: GroupSize,
    pub exports: ExportMemory,
    /// The lasting events of the last visit, which are not logged again.
    pub logged: HashSet<u64>,
}

impl Memory {
    pub fn end_backoffs(&mut self) {
        self.creations
            .values_mut()
            .chain(self.retirements.values_mut())
            .chain([&mut self.adoption, &mut self.widening, &mut self.exports.tidying])
            .for_each(Retries::end_backoff);
        self.exports.promised = false;
    }
}

impl Family {
    pub fn new(spec: FamilySpec) -> Self {
        Self {
            digest: spec.digest(),
            spec,
            memory: Mutex::default(),
            covered_until: SyncMutex::default(),
            refusal: SyncMutex::default(),
        }
    }

    pub fn context<'a>(
        &'a self,
        session: &'a Session,
        settings: &'a Settings,
        table: &'a Table,
        deadline: Option<Instant>,
    ) -> Context<'a> {
        Context { session, spec: &self.spec, settings, table, deadline }
    }

    /// Has held and failed work tried at the next visit.
    pub async fn end_backoffs(&self) {
        self.memory.lock().await.end_backoffs();
    }

    /// Has the next visit report as news all that it finds.
    pub async fn forget_reports(&self) {
        self.memory.lock().await.logged.clear();
    }

    pub fn needs_upkeep(&self, survey: &Survey) -> bool {
        let is_done = |synced: &Synced| synced.is_current(survey, &self.spec.name) && synced.is_complete();
        !self.memory.try_lock().is_ok_and(|memory| memory.synced.as_ref().is_some_and(is_done))
    }

    /// Puts the session in the family's time zone.
    pub async fn enter_time_zone(&self, session: &Session) -> Result<()> {
        let entered = session.rows("SELECT set_config('TimeZone', $1, false)", &[&self.spec.time_zone]).await;
        entered.map(drop).map_err(|error| self.blame_time_zone(error))
    }

    pub(super) fn blame_time_zone(&self, error: Error) -> Error {
        if error.code() == Some(&SqlState::INVALID_PARAMETER_VALUE) { self.spec.unknown_zone().into() } else { error }
    }

    /// The family's table, unless `validate` found that another family shares it.
    pub async fn describe(&self, session: &Session) -> Result<Table> {
        if let Some(Refusal::Conflict(error)) = lock(&self.refusal).clone() {
            return Err(error.into());
        }
        Table::describe(session, &self.spec).await
    }

    /// Validates the guards and the grace schema, if `validate` could not pass the family.
    pub async fn recheck_rules(&self, session: &Session, table: &Table) -> Result<()> {
        if self.is_refused() {
            self.validate_rules(session, table).await?;
            self.refuse(None);
        }
        Ok(())
    }

    pub fn is_refused(&self) -> bool {
        lock(&self.refusal).is_some()
    }

    pub fn refuse(&self, refusal: Option<Refusal>) {
        *lock(&self.refusal) = refusal;
    }

    pub async fn validate_rules(&self, session: &Session, table: &Table) -> Result<()> {
        if let Some(schema) = &self.spec.grace_schema
            && !session.row(sql!("schema_is_usable"), &[&schema.as_str()]).await?.get::<_, bool>(0)
        {
            let found = format!("there is no schema {schema} in which this role may create tables");
            return Err(self.spec.wrong("grace_schema", found, "create it, and grant USAGE and CREATE on it").into());
        }
        for guard in &self.spec.guards {
            session.run("BEGIN READ ONLY").await?;
            let validated = guard.validate(session, &table.name).await;
            let key = match guard.rule() {
                Rule::Unfinished(_) => Some("unfinished"),
                Rule::Guard(_) => Some("guard"),
                _ => None,
            };
            let key = key.filter(|_| validated.is_ok() && self.spec.grace.is_some());
            let unsound = key.is_some() && Reads::so_far(session, table).await?.parent;
            session.run("ROLLBACK").await?;
            validated?;
            if let Some(key) = key.filter(|_| unsound) {
                return Err(ConfigError::new(None, key, reads_parent(&table.name)).into());
            }
        }
        Ok(())
    }
}

/// Why `validate` found the family unfit.
#[derive(Clone)]
pub(crate) enum Refusal {
    /// A change in the database may mend it.
    Own,
    /// Two families of this engine have the same table, or one lies inside the other.
    Conflict(ConfigError),
}
