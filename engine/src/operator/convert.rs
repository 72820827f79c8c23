//! `convert`: partitioning a plain table in place.

use futures_util::future::BoxFuture;
use tokio::time::{Instant, sleep};

use crate::catalog::Table;
use crate::db::{SILENCE, Session, StepResult, Stop};
use crate::model::conversion::{Conversion, ConvertOptions};
use crate::model::{Error, Outcome, Result, Wait};
use crate::provision::convert::{Converter, Progress, lock_family};
use crate::registry::families;
use crate::schedule::{Engine, Family, Limit, Scope};

impl Engine {
    /// Partitions the family's plain table by its [`column`](crate::FamilySpec::column), while the application goes
    /// on using it. The table becomes the first partition of a new parent that takes its name, so no row is copied.
    ///
    /// Look at [`Conversion::done`]: a refusal, or a wait that outlasts the time-out, is reported there.
    /// `progress` gets the plan and the index of a step: with no text when that step begins, and then with its news.
    ///
    /// # Cancellation
    ///
    /// The future may be dropped, or the process killed, at any time. The table is then either converted or as it
    /// was, and a second call finishes. A further connection has the server itself remove the unfinished index
    /// and the check. Only a restart of the server prevents that; the next call then removes them.
    pub fn convert<'a>(
        &'a self,
        family: &'a str,
        options: &'a ConvertOptions,
        progress: impl Fn(&Conversion, usize, &str) + Send + Sync + 'a,
    ) -> BoxFuture<'a, Result<Conversion>> {
        Box::pin(async move {
            let (family, progress) = (self.family(family)?, Progress::new(&progress));
            // It is never kept, since it has settings and locks of its own.
            let session = if options.dry_run { self.session().await? } else { self.migrated_session().await? };
            let work: BoxFuture<'_, _> = Box::pin(self.convert_with(&session, family, options, &progress));
            session.unless_silent(SILENCE, work).await
        })
    }

    async fn convert_with(
        &self,
        session: &Session,
        family: &Family,
        options: &ConvertOptions,
        progress: &Progress<'_>,
    ) -> Result<Conversion> {
        family.enter_time_zone(session).await?;
        if !options.dry_run {
            lock_family(session, &family.spec, options).await?;
            session.want_backstop(Some(self.settings.max_stall)).await;
        }
        let plain = Table::describe_plain(session, &family.spec).await?;
        let (is_plain, table) = match plain {
            Some(table) => (true, table),
            None => (false, family.describe(session).await?),
        };
        let cx = family.context(session, &self.settings, &table, None);
        let converter = Converter::new(cx, is_plain, options, progress).await?;
        let mut conversion = Conversion::of(&table.name);
        let outcome: StepResult<()> = async {
            if !options.dry_run {
                converter.take_over().await?;
            }
            let mut plan = converter.plan(self.is_migrated(session).await?).await?;
            conversion = plan.conversion.clone();
            if options.dry_run || !conversion.refusals.is_empty() {
                return Ok(());
            }
            progress.follow(&conversion);
            converter.carry_out(&mut plan, self.session().await?).await?;
            conversion = plan.conversion;
            families::unlock(session).await?;
            if !options.undo {
                progress.next_step();
                conversion.waiting = self.create_next_partitions(family, options).await?;
                if conversion.waiting.is_some() {
                    return Ok(());
                }
                progress.next_step();
                converter.analyze().await?;
            }
            conversion.done = true;
            Ok(())
        }
        .await;
        conclude(session, conversion, outcome).await
    }

    /// By the ordinary path, which needs no lock that the table's readers or writers wait for. Returns what
    /// was still in the way at the time-out.
    async fn create_next_partitions(&self, family: &Family, options: &ConvertOptions) -> Result<Option<Wait>> {
        let started = Instant::now();
        family.end_backoffs().await;
        loop {
            let scope = Scope { limit: Limit::CreateAhead, deadline: started.checked_add(options.timeout) };
            let visited = self.visit(family, scope).await?;
            let Some(event) = visited.events.iter().find(|event| event.outcome.needs_attention()) else {
                return Ok(None);
            };
            match (&event.outcome, started.elapsed() < options.timeout) {
                (Outcome::Waiting(_) | Outcome::Elsewhere, true) => sleep(visited.again).await,
                (Outcome::Waiting(wait), false) => return Ok(Some(wait.clone())),
                _ => {
                    return Err(Error::Failed(format!(
                        "the table is partitioned, but lacks its next partitions: {event}"
                    )));
                }
            }
        }
    }
}

/// Notes a refusal or a wait in the report. Anything else that stopped the work is an error.
async fn conclude(session: &Session, mut conversion: Conversion, outcome: StepResult<()>) -> Result<Conversion> {
    match outcome {
        Ok(()) => {}
        Err(Stop::Waiting(blockers)) => conversion.waiting = Some(blockers.describe(session).await),
        Err(Stop::Failed(Error::Refused(problem))) => conversion.refusals.push(problem),
        Err(Stop::Failed(error)) => return Err(error),
        Err(_) => {
            return Err(Error::refused("the table's definition keeps changing", "run this again when it is settled"));
        }
    }
    Ok(conversion)
}
