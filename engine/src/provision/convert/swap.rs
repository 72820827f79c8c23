//! The one transaction in which another table takes the name.

use tokio_postgres::error::SqlState;
use tokio_postgres::{Row, SimpleQueryMessage};

use super::Converter;
use super::bound::first_range;
use super::keys::{Build, Index, TakenNames};
use super::undo::First;
use crate::db::{StepResult, Stop, convert_ddl, ddl};
use crate::model::{Edge, Error, Problem, Result, TableName};
use crate::provision::Context;

/// What the catalog says that the swap has to do.
pub(super) struct Swap {
    table: TableName,
    /// What the table that has the name now is called afterwards.
    pub aside: TableName,
    /// A row of `table_facts`.
    pub facts: Row,
    indexes: Vec<Index>,
    /// The rows of `transfer_list`.
    transfers: Vec<Row>,
    pub obstacles: Vec<Problem>,
}

impl Swap {
    pub async fn read(converter: &Converter<'_>) -> Result<Self> {
        let (Context { session, table, .. }, column) = (converter.cx, converter.column.as_str());
        let first = converter.first.as_ref().map_or(0, |first| first.oid);
        let facts = session.row(sql!("convert/table_facts"), &[&table.oid, &column, &converter.heap().0]).await?;
        let mut taken = TakenNames(facts.get::<_, Vec<String>>("taken_names").into_iter().collect());
        let aside = taken.derive(&table.name, if converter.is_plain { "_initial" } else { "_undone" });
        let rows = session.rows(sql!("convert/index_list"), &[&table.oid, &column, &first]).await?;
        let indexes: Vec<_> =
            rows.iter().map(|row| Index::new(converter, row, facts.get("printed_column"), &mut taken)).collect();
        let rebuilt: Vec<_> = indexes.iter().filter(|index| index.build.is_some()).map(|index| index.oid).collect();
        let obstacles = session.rows(sql!("convert/obstacle_list"), &[&table.oid, &column, &first, &rebuilt]).await?;
        let obstacles =
            obstacles.iter().map(|row| Problem::new(row.get::<_, &str>(0), row.get::<_, &str>(1))).collect();
        let transfers = session.rows(sql!("convert/transfer_list"), &[&table.oid, &aside.to_string(), &first]).await?;
        Ok(Self { table: table.name.clone(), aside, facts, indexes, transfers, obstacles })
    }

    pub fn builds(&self) -> impl Iterator<Item = &Build> {
        self.indexes.iter().filter_map(|index| index.build.as_ref())
    }

    /// Whether the time column joins a key that allows no NULL, and is not yet declared so.
    pub fn sets_not_null(&self) -> bool {
        let is_strict = |index: &Index| index.build.is_some() && (index.is_primary || index.is_replica_identity);
        !self.facts.get::<_, bool>("not_null") && self.indexes.iter().any(is_strict)
    }

    /// What moves to the table that takes the name, besides the columns.
    pub fn follows(&self) -> Vec<String> {
        let mut follows: Vec<_> =
            self.indexes.iter().map(|index| format!("the index {}", index.name.name.typed())).collect();
        for moved in self.transfers.iter().filter_map(|row| row.get::<_, Option<String>>("moves")) {
            if !follows.contains(&moved) {
                follows.push(moved);
            }
        }
        follows
    }

    fn phase(&self, phase: &str) -> Vec<String> {
        self.transfers
            .iter()
            .filter(|row| row.get::<_, &str>("phase") == phase)
            .map(|row| row.get("statement"))
            .collect()
    }

    /// None of these reads a row: the check proves NOT NULL and the bound, and keys and indexes are attached as they are.
    pub fn forward(&self, bound: &Edge) -> Vec<String> {
        let (Self { table, aside: first, .. }, column) = (self, self.facts.get("printed_column"));
        let mut statements = self.phase("strip");
        statements.extend(self.sets_not_null().then(|| convert_ddl::set_not_null(table, column)));
        statements.extend(self.indexes.iter().flat_map(|index| index.step_down(table)));
        statements.push(convert_ddl::rename("TABLE", table, first));
        statements.push(convert_ddl::create_parent(table, first, column, self.facts.get("tablespace")));
        statements.extend(self.phase("base"));
        statements.push(ddl::attach(table, first, &first_range(bound).clause()));
        statements.push(ddl::drop_if_there(first, convert_ddl::BOUND));
        statements.extend(self.indexes.iter().flat_map(|index| index.raise(table, column)));
        statements.extend(self.phase("dress"));
        statements
    }

    /// The later rows move while the first partition has no trigger and is in no publication.
    pub fn backward(&self, first: &First, most_rows: u128) -> Vec<String> {
        let Self { table, aside, .. } = self;
        let mut statements = self.phase("strip");
        statements.extend(convert_ddl::gather_rows(table, &first.name, self.facts.get("stored_columns"), most_rows));
        statements.extend(self.indexes.iter().flat_map(|index| index.hand_back(&first.name)));
        statements
            .extend([convert_ddl::rename("TABLE", table, aside), convert_ddl::rename("TABLE", &first.name, table)]);
        statements.extend(self.phase("base"));
        statements.extend(self.phase("dress"));
        statements.push(ddl::drop(&[aside]));
        statements
    }
}

impl Converter<'_> {
    /// `bound` is `None` for an undo.
    pub(super) fn swap_statements(&self, swap: &Swap, bound: Option<&Edge>) -> Vec<String> {
        let backward = || self.first.as_ref().map(|first| swap.backward(first, self.most_rows(swap)));
        bound.map(|bound| swap.forward(bound)).or_else(backward).unwrap_or_default()
    }

    pub(super) async fn swap(&self, bound: Option<&Edge>) -> StepResult<()> {
        let session = self.cx.session;
        session.run(sql!("convert/fingerprint_prepare")).await?;
        session.run(&convert_ddl::use_tablespace(None)).await?;
        self.briefly(|| self.try_swap(bound)).await.map_err(|stop| self.blame_duplicates(stop))
    }

    /// Plans anew while nobody waits, and then sends one message that locks, checks that plan and carries it out.
    async fn try_swap(&self, bound: Option<&Edge>) -> StepResult<()> {
        let Context { session, table, .. } = self.cx;
        session.run(&ddl::lock_out_ddl(None, &[&table.name])).await?;
        let fingerprint = self.fingerprint().await?;
        let swap = Swap::read(self).await?;
        if let Some(problem) = self.refusals(&swap).into_iter().next() {
            return Err(Error::Refused(problem).into());
        }
        for build in swap.builds() {
            if !self.is_built(build).await? {
                let found = format!("the key {} was added or changed meanwhile", build.replaces.0.typed());
                return Err(Error::refused(found, "run this again").into());
            }
        }
        if self.first.is_some() {
            self.leave_registry().await?;
        }
        let mut statements = swap.phase("lock");
        statements.extend([
            ddl::lock_exclusively(&[&table.name], ""),
            ddl::require_identity([(&table.name, table.oid), (self.heap().1, self.heap().0)].into_iter()),
            convert_ddl::compare_fingerprint(table.oid, Some(&fingerprint)),
        ]);
        statements.extend(self.swap_statements(&swap, bound));
        let Err(error) = session.commit(&ddl::with_row_security(&statements.join(";\n"))).await else { return Ok(()) };
        Err(match required(&error) {
            Some(convert_ddl::TOO_MANY_ROWS) => Error::Refused(self.too_many_rows(&swap)).into(),
            Some("the table has changed since it was planned") => Stop::Changed,
            _ => error.into(),
        })
    }

    async fn fingerprint(&self) -> Result<String> {
        let reply = self.cx.session.simple_query(&convert_ddl::compare_fingerprint(self.cx.table.oid, None)).await?;
        let fingerprint = reply.iter().find_map(|message| match message {
            SimpleQueryMessage::Row(row) => row.get(0),
            _ => None,
        });
        fingerprint.map(str::to_owned).ok_or_else(|| Error::Failed("the table is gone".to_owned()))
    }
}

/// The message of a `pgretire.require` that failed.
fn required(error: &Error) -> Option<&str> {
    let Error::Database(error) = error else { return None };
    let server = error.inner().as_db_error()?;
    (*server.code() == SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE).then(|| server.message())
}
