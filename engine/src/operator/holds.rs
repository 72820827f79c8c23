//! `hold`, `release` and `restore`.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::catalog::Table;
use crate::model::{Bounds, BucketRecord, BucketState, Error, Hold, Outcome, Placed, Result};
use crate::registry::{buckets, families, holds};
use crate::schedule::{Engine, Family, Limit, Scope};

const MAX_NOTE_BYTES: usize = 10_000;

impl Engine {
    /// Places a legal hold on a time range of one family, or with `None` of everything.
    ///
    /// Once this returns, no bucket that overlaps the range is dropped and no sweep deletes from it,
    /// including buckets made later. A drop that is under way either commits first, and is listed in
    /// [`Placed::gone`], or sees the hold. Engines put back the fenced buckets of the range.
    pub async fn hold(&self, family: Option<&str>, bounds: Bounds, note: &str) -> Result<Placed> {
        let families = match family {
            Some(name) => std::slice::from_ref(self.family(name)?),
            None => &self.families,
        };
        let hold = self.place(family, bounds, note).await?;
        // Only so that the answer can name partitions which no tick has seen. The hold binds them anyway.
        for family in families {
            self.visit(family, Scope { limit: Limit::Adopt, deadline: None }).await?;
        }
        self.placed(hold).await
    }

    /// Ends a hold, and returns it. What it alone kept goes at the next tick.
    pub async fn release(&self, hold: i64) -> Result<Hold> {
        let session = self.migrated_session().await?;
        let released = holds::release(&session, hold, &self.settings.clock).await?;
        self.keep(session);
        released.ok_or_else(|| Error::refused(format!("there is no hold {hold}"), "`pgretire status` lists the holds"))
    }

    /// Attaches the range's fenced buckets again and opens them to writers, whatever the family's flag.
    ///
    /// It leaves a hold on the range, since the next tick would retire them again. That hold is placed
    /// first, and stays even if this then fails or has waited for `timeout`.
    pub async fn restore(&self, family: &str, bounds: Bounds, note: &str, timeout: Duration) -> Result<Placed> {
        let family = self.family(family)?;
        refuse_bad_hold(bounds, note)?;
        let (buckets, _) = self.overlapping(Some(&family.spec.name), bounds).await?;
        if buckets.iter().all(|bucket| bucket.state == BucketState::Retired) {
            let gone = buckets.last().map_or("there is no bucket".to_owned(), |last| {
                format!("{} and all before it are gone", last.table.label())
            });
            return Err(Error::refused(
                format!("nothing to restore from {bounds}: {gone}"),
                "only a backup has dropped data",
            ));
        }
        let hold = self.place(Some(&family.spec.name), bounds, note).await?;
        match self.put_back(family, bounds, timeout).await? {
            None => self.placed(hold).await,
            Some(cause) => Err(Error::refused(
                cause,
                format!("hold {} keeps the data; run this again, or leave it to the engine", hold.id),
            )),
        }
    }

    /// Returns why a bucket is still fenced or detached, if one is.
    async fn put_back(&self, family: &Family, bounds: Bounds, timeout: Duration) -> Result<Option<String>> {
        let started = Instant::now();
        family.end_backoffs().await;
        loop {
            let visited = self
                .visit(family, Scope { limit: Limit::Restore(bounds), deadline: started.checked_add(timeout) })
                .await?;
            let (buckets, _) = self.overlapping(Some(&family.spec.name), bounds).await?;
            let Some(fenced) = buckets.iter().find(|bucket| bucket.state == BucketState::Retiring) else {
                return self.find_detached(family, bounds).await;
            };
            if !visited.moved && (!visited.busy || started.elapsed() >= timeout) {
                let cause = visited.events.iter().rfind(|event| !matches!(event.outcome, Outcome::Notice(_)));
                let taken = || format!("{} was dropped or renamed by someone else", fenced.table.label());
                return Ok(Some(cause.map_or_else(taken, ToString::to_string)));
            }
            sleep(visited.again).await;
        }
    }

    async fn find_detached(&self, family: &Family, bounds: Bounds) -> Result<Option<String>> {
        let session = self.session().await?;
        let records = buckets::list(&session, &family.spec.name, 0).await?;
        self.keep(session);
        let detached = records.iter().find(|it| it.stands && it.entry.bounds.overlaps(bounds));
        Ok(detached.map(|it| format!("{} was detached by someone else, who has to attach it", it.entry.table.label())))
    }

    async fn place(&self, family: Option<&str>, bounds: Bounds, note: &str) -> Result<Hold> {
        refuse_bad_hold(bounds, note)?;
        let session = self.migrated_session().await?;
        if let Some(name) = family {
            let family = self.family(name)?;
            let table = Table::describe(&session, &family.spec).await?;
            families::register(&session, &family.spec, &table, &self.settings.clock).await?;
        }
        let hold = holds::place(&session, family, bounds, note, &self.settings.clock).await?;
        self.keep(session);
        Ok(hold)
    }

    async fn placed(&self, hold: Hold) -> Result<Placed> {
        let (buckets, gone_count) = self.overlapping(hold.family.as_deref(), hold.bounds).await?;
        let (gone, kept) = buckets.into_iter().partition(|bucket| bucket.state == BucketState::Retired);
        Ok(Placed { hold, kept, gone, gone_count })
    }

    async fn overlapping(&self, family: Option<&str>, bounds: Bounds) -> Result<(Vec<BucketRecord>, usize)> {
        let session = self.migrated_session().await?;
        let found = buckets::overlapping(&session, family, bounds).await?;
        self.keep(session);
        Ok(found)
    }
}

fn refuse_bad_hold(bounds: Bounds, note: &str) -> Result<()> {
    if bounds.lower >= bounds.upper {
        return Err(Error::refused(format!("the range {bounds} is empty"), "let it end after it starts"));
    }
    if note.trim().is_empty() || note.len() > MAX_NOTE_BYTES || note.contains('\0') {
        return Err(Error::refused(
            "the note is empty, too long or holds a NUL",
            "say why the hold is placed, in at most 10,000 bytes",
        ));
    }
    Ok(())
}
