//! The table's indexes, and the unique ones that gain the time column or lose it again.

use std::collections::HashSet;
use std::time::Duration;

use tokio::time::sleep;
use tokio_postgres::Row;

use super::Converter;
use crate::db::{Commit, StepResult, convert_ddl};
use crate::model::{Ident, MAX_IDENTIFIER_BYTES, TableName};

/// Ends the name of a first partition's index that has gained the time column. An undo knows it by that.
const WIDENED: &str = "_widened";
const PROGRESS_INTERVAL: Duration = Duration::from_secs(1);

/// The names in a schema that an object cannot be renamed to.
pub(super) struct TakenNames(pub HashSet<String>);

impl TakenNames {
    /// A free name with this ending, which is then taken too.
    pub fn derive(&mut self, from: &TableName, ending: &str) -> TableName {
        let mut tried = 1;
        loop {
            let ending = if tried == 1 { ending.to_owned() } else { format!("_{tried}{ending}") };
            let stem = from.name.as_str();
            let name = format!("{}{ending}", &stem[..stem.floor_char_boundary(MAX_IDENTIFIER_BYTES - ending.len())]);
            if self.0.insert(name.clone()) {
                return beside(from, &name);
            }
            tried += 1;
        }
    }
}

fn beside(table: &TableName, name: &str) -> TableName {
    TableName { schema: table.schema.clone(), name: Ident::new(name) }
}

/// A unique index that is built concurrently, to replace another in the swap.
#[derive(Clone)]
pub(super) struct Build {
    pub index: TableName,
    /// From `USING` on.
    pub definition: String,
    pub tablespace: Option<String>,
    /// The name and the columns of the key that it replaces.
    pub replaces: (Ident, String),
}

impl Build {
    pub fn columns(&self) -> &str {
        split_at_columns(&self.definition)[1]
    }
}

/// An index of the table that has the name now.
pub(super) struct Index {
    pub oid: u32,
    pub name: TableName,
    pub is_primary: bool,
    pub is_replica_identity: bool,
    is_unique: bool,
    is_clustered: bool,
    definition: String,
    constraint: Option<String>,
    /// What it is called once it has given up its name.
    aside: TableName,
    /// In an undo, the first partition's index that takes its name.
    child: Option<TableName>,
    pub build: Option<Build>,
}

impl Index {
    /// From a row of `index_list`. `column` is as the server prints it.
    pub fn new(converter: &Converter<'_>, row: &Row, column: &str, taken: &mut TakenNames) -> Self {
        let table = &converter.cx.table.name;
        let (name, definition): (_, &str) = (beside(table, row.get("name")), row.get("definition"));
        let (child, is_unique): (Option<&str>, bool) = (row.get("child"), row.get("is_unique"));
        let (rebuilt, ending) = match child {
            None if is_unique && !row.get::<_, bool>("has_time") => {
                (Some(("wide", widened(definition, column))), WIDENED)
            }
            None => (None, "_initial"),
            Some(child) => {
                let narrows = is_unique && child.ends_with(WIDENED) && !converter.options.widen_keys;
                (narrowed(definition, column).filter(|_| narrows).map(|definition| ("narrow", definition)), "_undone")
            }
        };
        let oid = row.get("oid");
        let build = rebuilt.map(|(kind, rebuilt)| Build {
            // A second run takes a finished index of this name for its own.
            index: beside(table, &format!("pgretire_{kind}_{oid}_{}", row.get::<_, &str>("digest"))),
            definition: rebuilt,
            tablespace: row.get("tablespace"),
            replaces: (name.name.clone(), split_at_columns(definition)[1].to_owned()),
        });
        Self {
            oid,
            aside: taken.derive(&name, ending),
            name,
            is_primary: row.get("is_primary"),
            is_replica_identity: row.get("is_replica_identity"),
            is_unique,
            is_clustered: row.get("is_clustered"),
            definition: definition.to_owned(),
            constraint: row.get("constraint_definition"),
            child: child.map(|child| beside(table, child)),
            build,
        }
    }

    /// Frees its name on the plain `table`.
    pub fn step_down(&self, table: &TableName) -> Vec<String> {
        self.rename_or_replace(table, &self.name, &self.aside)
    }

    /// Gives the new parent an index of its name, made of the first partition's.
    pub fn raise(&self, parent: &TableName, column: &str) -> [String; 2] {
        let fit =
            |definition: &str| if self.build.is_some() { widened(definition, column) } else { definition.to_owned() };
        let create = match &self.constraint {
            Some(constraint) => convert_ddl::add_parent_constraint(parent, &self.name, &fit(constraint)),
            None => convert_ddl::create_parent_index(parent, &self.name, self.is_unique, &fit(&self.definition)),
        };
        [create, convert_ddl::attach_index(&self.name, &self.aside)]
    }

    /// Hands its name back to the index of the detached `first` partition.
    pub fn hand_back(&self, first: &TableName) -> Vec<String> {
        let returned = self.child.iter().flat_map(|child| self.rename_or_replace(first, child, &self.name));
        [convert_ddl::rename("INDEX", &self.name, &self.aside)].into_iter().chain(returned).collect()
    }

    fn rename_or_replace(&self, table: &TableName, old: &TableName, new: &TableName) -> Vec<String> {
        let Some(build) = &self.build else { return vec![convert_ddl::rename("INDEX", old, new)] };
        let is_constraint = self.constraint.is_some();
        let mut statements =
            vec![convert_ddl::drop_key(table, old, is_constraint), convert_ddl::rename("INDEX", &build.index, new)];
        statements.extend(is_constraint.then(|| convert_ddl::make_constraint(table, new, self.is_primary)));
        statements.extend(self.is_replica_identity.then(|| convert_ddl::identify_rows_by(table, new)));
        statements.extend(self.is_clustered.then(|| convert_ddl::cluster_on(table, new)));
        statements
    }
}

impl Converter<'_> {
    pub(super) async fn is_built(&self, build: &Build) -> StepResult<bool> {
        let (table, name) = (self.heap().0, build.index.name.as_str());
        Ok(self.cx.session.row(sql!("convert/index_is_built"), &[&table, &name]).await?.get(0))
    }

    pub(super) fn build_statement(&self, build: &Build) -> String {
        convert_ddl::build_unique_index(&build.index, self.heap().1, &build.definition)
    }

    pub(super) async fn build(&self, build: &Build) -> StepResult<()> {
        let session = self.cx.session;
        let work = self.at_length(Commit::Autocommit, || async {
            if !self.is_built(build).await? {
                session.run(&convert_ddl::drop_unfinished_index(&build.index)).await?;
                session.run(&convert_ddl::use_tablespace(build.tablespace.as_deref())).await?;
                session.last_message(&self.build_statement(build)).await?;
            }
            Ok(())
        });
        let report = async {
            loop {
                sleep(PROGRESS_INTERVAL).await;
                session.index_progress().await.inspect(|news| self.progress.say(news));
            }
        };
        tokio::select! {
            built = work => built.map_err(|stop| self.blame_duplicates(stop)),
            never = report => never,
        }
    }
}

/// What comes before the first list in brackets, what is in it, and the rest from its closing bracket on.
fn split_at_columns(definition: &str) -> [&str; 3] {
    let (mut quote, mut depth, mut start) = (None, 0, 0);
    for (at, c) in definition.char_indices() {
        match (quote, c) {
            (Some(open), _) => quote = Some(open).filter(|_| c != open),
            (None, '"' | '\'') => quote = Some(c),
            (None, '(') if depth == 0 => (depth, start) = (1, at + 1),
            (None, '(') => depth += 1,
            (None, ')') if depth == 1 => return [&definition[..start], &definition[start..at], &definition[at..]],
            (None, ')') => depth -= 1,
            _ => {}
        }
    }
    [definition, "", ""]
}

fn widened(definition: &str, column: &str) -> String {
    let [before, columns, after] = split_at_columns(definition);
    format!("{before}{columns}, {column}{after}")
}

fn narrowed(definition: &str, column: &str) -> Option<String> {
    let [before, columns, after] = split_at_columns(definition);
    Some(format!("{before}{}{after}", columns.strip_suffix(&format!(", {column}"))?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_time_column_joins_the_key_columns_whatever_their_quotes_and_brackets() {
        let narrow = r#"USING btree (lower("a)""b"), ((c || ')''('::text)) DESC) INCLUDE (d) WHERE (e > 0)"#;
        let wide = narrow.replace("DESC)", "DESC, \"At\")");
        assert_eq!(widened(narrow, "\"At\""), wide);
        assert_eq!(narrowed(&wide, "\"At\"").as_deref(), Some(narrow));
        assert_eq!(narrowed(narrow, "\"At\""), None);
    }
}
