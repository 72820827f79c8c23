//! The two guards that a config file can write.

use async_trait::async_trait;
use tokio_postgres::types::Type;
use tokio_postgres::{Client, Statement};

use crate::model::{Bounds, BoxError, Bucket, ConfigError, Error, Guard, Problem, Rule, TableName, Verdict};

/// Keeps a bucket while a SQL condition is true or NULL for one of its own rows.
#[derive(Clone, Debug)]
pub struct Unfinished(String);

impl Unfinished {
    /// Takes one condition, such as `state <> 'done'`.
    pub fn new(condition: impl Into<String>) -> Self {
        Self(condition.into())
    }
}

#[async_trait]
impl Guard for Unfinished {
    async fn check(&self, db: &Client, bucket: &Bucket) -> Result<Verdict, BoxError> {
        // The alias lets the condition name the parent. The line break ends a trailing comment.
        let rows = format!("SELECT 1 FROM {} AS {}", bucket.table, bucket.parent.name);
        let found =
            db.query_typed_one(&format!("SELECT EXISTS ({rows} WHERE ({}\n) IS NOT FALSE)", self.0), &[]).await?;
        Ok(match found.try_get(0)? {
            true => Verdict::Needed(format!("it has a row for which `{}` is true or NULL", self.0)),
            false => Verdict::Clear,
        })
    }

    async fn validate(&self, db: &Client, parent: &TableName) -> Result<(), Error> {
        let remedy = "write one condition on the table's own columns";
        // A row of the parent's type stands in for a partition, so only the condition can read the parent.
        let rows = format!("SELECT 1 FROM unnest(NULL::{parent}[]) AS {} WHERE", parent.name);
        prepare(db, "unfinished", &format!("{rows} ({}\n)", self.0), &[], remedy).await?;
        // Without the parentheses too, or `a) OR (b` would pass for one condition.
        prepare(db, "unfinished", &format!("{rows} {}", self.0), &[], remedy).await?;
        Ok(())
    }

    fn scans_bucket(&self) -> bool {
        true
    }

    fn rule(&self) -> Rule {
        Rule::Unfinished(on_one_line(&self.0))
    }
}

/// Keeps a bucket unless a query returns false.
///
/// `$1` and `$2` are the bucket's bounds, as `timestamptz`. An optional second column of text is
/// shown as the reason. NULL, no row, or true in any row keeps the bucket.
#[derive(Clone, Debug)]
pub struct SqlGuard(String);

impl SqlGuard {
    /// Takes one query, such as `SELECT EXISTS (SELECT 1 FROM jobs WHERE at >= $1 AND at < $2)`.
    pub fn new(query: impl Into<String>) -> Self {
        Self(query.into().trim().trim_end_matches(';').to_owned())
    }

    /// As a subquery it can only be a query. The order puts a row that keeps the bucket first.
    fn query(&self) -> String {
        format!("SELECT * FROM ({}\n) AS guard ORDER BY 1 DESC LIMIT 1", self.0)
    }
}

#[async_trait]
impl Guard for SqlGuard {
    async fn check(&self, db: &Client, bucket: &Bucket) -> Result<Verdict, BoxError> {
        let Bounds { lower, upper } = bucket.bounds;
        let bounds = [(&lower as _, Type::TIMESTAMPTZ), (&upper as _, Type::TIMESTAMPTZ)];
        let Some(row) = db.query_typed_opt(&self.query(), &bounds).await? else {
            return Ok(Verdict::Needed("the guard returned no row".to_owned()));
        };
        Ok(match row.try_get(0)? {
            Some(false) => Verdict::Clear,
            Some(true) => Verdict::Needed(row.try_get(1).unwrap_or_else(|_| format!("`{}` is true", self.0))),
            None => Verdict::Needed("the guard returned NULL".to_owned()),
        })
    }

    async fn validate(&self, db: &Client, _parent: &TableName) -> Result<(), Error> {
        let remedy = "write one SELECT that returns a boolean, and optionally a text; $1 and $2 are the bounds";
        let bounds = [Type::TIMESTAMPTZ, Type::TIMESTAMPTZ];
        prepare(db, "guard", &self.0, &bounds, remedy).await?;
        let statement = prepare(db, "guard", &self.query(), &bounds, remedy).await?;
        let columns: Vec<_> = statement.columns().iter().map(|column| column.type_().clone()).collect();
        let shaped = matches!(columns[..], [Type::BOOL] | [Type::BOOL, Type::TEXT | Type::VARCHAR]);
        if !shaped || statement.params().len() > bounds.len() {
            let problem = Problem::new("it has other results or parameters than a guard may", remedy);
            return Err(ConfigError::new(None, "guard", problem).into());
        }
        Ok(())
    }

    fn rule(&self) -> Rule {
        Rule::Guard(on_one_line(&self.0))
    }
}

pub(crate) async fn prepare(
    db: &Client,
    key: &'static str,
    sql: &str,
    types: &[Type],
    remedy: &str,
) -> Result<Statement, Error> {
    db.prepare_typed(sql, types).await.map_err(|error| match error.as_db_error() {
        // Classes 08, 55 and 57 are the connection, a lock or a cancel: no fault of the text.
        // Preparing reads no rows, so the whole message can be shown.
        Some(server) if !matches!(&server.code().code()[..2], "08" | "55" | "57") => {
            let problem = Problem::new(format!("it does not prepare: {}", server.message()), remedy);
            ConfigError::new(None, key, problem).into()
        }
        _ => error.into(),
    })
}

/// Indenting a rule anew does not make it another rule.
fn on_one_line(sql: &str) -> String {
    sql.split_whitespace().collect::<Vec<_>>().join(" ")
}
