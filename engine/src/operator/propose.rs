//! `init`: settings for the tables that a database has.

mod group;
mod infer;
mod partman;

use std::collections::{HashMap, HashSet};

use futures_util::future::BoxFuture;
use tokio_postgres::Row;

use self::infer::Survey;
use crate::catalog::{PartmanSet, convertible_tables};
use crate::db::{Session, name_in};
use crate::model::{Error, Problem, Proposal, ProposedFamily, ProposedSettings, Result, TableName};
use crate::registry::families;
use crate::schedule::Engine;

/// pg_partman's sets by the names that it has for them, each with its `part_config`.
type Sets = HashMap<String, (TableName, PartmanSet)>;

impl Engine {
    /// Proposes settings for every time-partitioned table, from its partitions and from pg_partman. With them,
    /// no partition goes sooner than it would have. It writes nothing, and works before `migrate`.
    pub fn propose(&self) -> BoxFuture<'_, Result<Proposal>> {
        Box::pin(async {
            let session = self.session().await?;
            let mut proposal = Proposal::default();
            let mut sets = read_sets(&session, &mut proposal).await?;
            let rows = session.rows(sql!("table_list_ranged"), &[]).await?;
            let mut registered = HashMap::new();
            if session.row("SELECT to_regclass('pgretire.families') IS NOT NULL", &[]).await?.get(0) {
                registered =
                    families::among(&session, &rows.iter().map(|row| row.get("oid")).collect::<Vec<_>>()).await?;
            }

            let (mut survey, mut settled, mut found) = (Survey::new(&session).await?, HashSet::new(), Vec::new());
            for row in &rows {
                let (table, oid) = (name_in(row), row.get::<_, u32>("oid"));
                let set = sets.remove(&format!("{}.{}", table.schema.as_str(), table.name.as_str()));
                // It goes, or stays, with the partition that it is part of.
                if row.get::<_, Vec<u32>>("above").iter().any(|above| settled.contains(above)) {
                    continue;
                }
                let settings = match registered.get(&oid) {
                    Some(family) => Err(Error::refused(
                        format!("pgretire already has it, as the family {family}"),
                        "keep that config",
                    )),
                    None => propose_one(&mut survey, row, set.as_ref().map(|(_, set)| set)).await,
                };
                if survey.holds_time || registered.contains_key(&oid) {
                    settled.insert(oid);
                }
                match settings {
                    Ok(settings) => found.push((one_table(table, settings, set), row.get("parent"))),
                    Err(Error::Refused(problem)) => proposal.left_out.push((table.spelled(), problem)),
                    Err(Error::Config(error)) => proposal.left_out.push((table.spelled(), error.problem)),
                    Err(error) => return Err(error),
                }
            }
            let stays =
                Problem::new("pg_partman manages it by triggers or by list, or it is gone", "leave it to pg_partman");
            proposal.left_out.extend(sets.into_keys().map(|name| (name, stays.clone())));
            proposal.left_out.extend(convertible_tables(&session).await?);
            proposal.left_out.sort_by(|one, other| one.0.cmp(&other.0));
            proposal.families = group::group(&session, found, registered.into_values().collect()).await?;
            self.keep(session);
            Ok(proposal)
        })
    }
}

async fn read_sets(session: &Session, proposal: &mut Proposal) -> Result<Sets> {
    let mut all = Sets::new();
    for (config, sets) in PartmanSet::list(session).await? {
        if sets.is_none() {
            let found = format!("this role cannot read {}, so nothing of pg_partman's is carried over", config.label());
            proposal.warnings.push(Problem::new(found, "grant it SELECT on that table, and run this again"));
        }
        all.extend(sets.into_iter().flatten().map(|set| (set.parent_table.clone(), (config.clone(), set))));
    }
    Ok(all)
}

async fn propose_one(survey: &mut Survey<'_>, row: &Row, set: Option<&PartmanSet>) -> Result<ProposedSettings> {
    let (table, nested) = (name_in(row), row.get("nested"));
    survey.holds_time = false;
    let mut settings = match set {
        Some(set) => partman::carry_over(survey, &table, set, nested).await?,
        None => survey.infer(&table, row.get("serial"), nested).await?,
    };
    if !row.get::<_, bool>("owned") {
        settings.notes.push("This role does not own the table. Run pgretire as its owner.".to_owned());
    }
    Ok(settings)
}

fn one_table(table: TableName, settings: ProposedSettings, set: Option<(TableName, PartmanSet)>) -> ProposedFamily {
    ProposedFamily {
        name: table.spelled(),
        names_tables: ("table", table.spelled()),
        tables: vec![table],
        settings,
        managed_in: Vec::from_iter(set.map(|(config, set)| (config, set.parent_table))),
    }
}
