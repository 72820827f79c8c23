//! The one statement of an idle pass: has anything changed, and has anything come due?

use std::collections::HashMap;
use std::time::Duration;

use super::schema::expect_registry;
use crate::db::Session;
use crate::model::{Clock, FamilySpec, Moment, Result};

const WEEK: Duration = Duration::from_secs(7 * 86_400);

/// Changes when a family's partitions do, or an operator's command concerns it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Signature {
    pub revision: i64,
    pub fingerprint: i64,
}

impl Signature {
    /// Together with a spec's digest: all that a verdict of "nothing to do" rests on, but the time.
    pub fn with(self, digest: &str) -> String {
        format!("{digest}, {}, {}", self.revision, self.fingerprint)
    }
}

/// A row of `pgretire.families`, and the table's fingerprint.
#[derive(Clone, Debug)]
pub(crate) struct FamilyRow {
    pub signature: Signature,
    pub settled: Option<(String, Moment)>,
    pub covered_until: Option<Moment>,
    pub trouble: Option<String>,
    pub ticked_at: Option<Moment>,
    caution: Option<Caution>,
}

/// Why the brake looks at the next buckets that are due.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Caution {
    /// None has gone yet.
    New,
    /// Time has jumped, or seems to have.
    Armed,
    /// The same, and the table's sweeps wait until an engine finds nothing to ask about.
    Jumped,
}

impl FamilyRow {
    pub fn caution(&self, spec: &FamilySpec, now: Moment) -> Option<Caution> {
        if self.was_unwatched(spec, now) { Some(Caution::Jumped) } else { self.caution }
    }

    pub(super) fn was_unwatched(&self, spec: &FamilySpec, now: Moment) -> bool {
        self.ticked_at.is_some_and(|at| now.since(at) > spec.kept_for().max(WEEK))
    }
}

#[derive(Debug)]
pub(crate) struct Survey {
    pub now: Moment,
    pub standby: bool,
    pub families: HashMap<String, FamilyRow>,
}

impl Survey {
    pub async fn take(session: &Session, names: &[&str], clock: &Clock) -> Result<Self> {
        let rows = session.rows(sql!("family_survey"), &[&names, &clock.now()]).await?;
        expect_registry(&rows[0])?;
        let registered = rows.iter().filter_map(|row| {
            let name = row.get::<_, Option<String>>("name")?;
            let family = FamilyRow {
                signature: Signature { revision: row.get("revision"), fingerprint: row.get("fingerprint") },
                settled: row.get::<_, Option<String>>("settled_for").zip(row.get("settled_until")),
                covered_until: row.get("covered_until"),
                trouble: row.get("trouble"),
                ticked_at: row.get("ticked_at"),
                caution: row.get::<_, Option<&str>>("brake").map(|word| match word {
                    "new" => Caution::New,
                    "armed" => Caution::Armed,
                    _ => Caution::Jumped,
                }),
            };
            Some((name, family))
        });
        Ok(Self { now: rows[0].get("now"), standby: rows[0].get("standby"), families: registered.collect() })
    }

    pub fn signature(&self, family: &str) -> Option<Signature> {
        self.families.get(family).map(|family| family.signature)
    }

    /// Until when an engine with the same settings found nothing to do, if that still holds.
    pub fn settled_until(&self, family: &str, digest: &str) -> Option<Moment> {
        let family = self.families.get(family)?;
        let (settled_for, until) = family.settled.as_ref()?;
        (self.now < *until && *settled_for == family.signature.with(digest)).then_some(*until)
    }
}
