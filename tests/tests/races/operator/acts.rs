//! The operator's DDL and commands, and what the model learns from those that succeed.

use anyhow::Result;
use pgretire::Bounds;
use pgretire_tests::TestDb;
use time::{Duration, OffsetDateTime};

use super::history::Act;
use super::{Game, Table, instant_of, tables};

impl Game {
    pub(super) async fn act(&mut self, db: &TestDb, act: &Act) -> Result<()> {
        let ours: Vec<_> =
            self.tables.iter().filter(|it| !it.ids.is_empty() && !self.taken.contains(&it.ids[0])).cloned().collect();
        self.serial += 1;
        let (new, attached) = (format!("o{}", self.serial), |index| ours.get(index).filter(|it: &&Table| it.attached));
        let run = async |sql: String| db.connect().await.batch_execute(&sql).await.is_ok();
        let attach = |name: &str, from: &str, to: &str| {
            format!("ALTER TABLE t ATTACH PARTITION {name} FOR VALUES FROM ('{from}') TO ('{to}');")
        };
        match *act {
            Act::Merge { table, anew } => {
                let Some((a, b)) = attached(table).zip(attached(table + 1)) else { return Ok(()) };
                let mut sql =
                    format!("ALTER TABLE t DETACH PARTITION {}; ALTER TABLE t DETACH PARTITION {};", a.name, b.name);
                let (into, sources) = if anew { (&new, vec![a, b]) } else { (&a.name, vec![b]) };
                sql += &format!("CREATE TABLE IF NOT EXISTS {into} (LIKE t);");
                sources.iter().for_each(|it| sql += &format!("INSERT INTO {into} TABLE {0}; DROP TABLE {0};", it.name));
                if run(sql + &attach(into, &a.lower, &b.upper)).await {
                    self.removed.extend(sources.iter().map(|it| it.oid));
                    self.reshaped.extend(a.ids.iter().chain(&b.ids));
                }
            }
            Act::Split { table, whole } => {
                let Some(Table { name, lower, upper, ids, .. }) = attached(table) else { return Ok(()) };
                let middle: String = db
                    .value(&format!("SELECT (timestamp '{lower}' + (timestamp '{upper}' - '{lower}') / 2)::text"))
                    .await;
                let second = attach(&new, &middle, upper);
                let sql = format!(
                    "ALTER TABLE t DETACH PARTITION {name}; CREATE TABLE {new} (LIKE t);
                     WITH late AS (DELETE FROM {name} WHERE at >= '{middle}' RETURNING *) INSERT INTO {new} TABLE late; {}{}",
                    attach(name, lower, &middle),
                    if whole { &second } else { "" }
                );
                if run(sql).await {
                    self.reshaped.extend(ids);
                    if !whole {
                        self.set_aside(db.value(&format!("SELECT harness.ids('{new}')")).await, second);
                    }
                }
            }
            Act::Rename { table, .. } | Act::MoveToAnotherSchema { table } => {
                let Some(Table { name, ids, oid, .. }) = ours.get(table) else { return Ok(()) };
                let sql = match act {
                    Act::Rename { impostor: false, .. } => format!("ALTER TABLE {name} RENAME TO {new}"),
                    Act::Rename { .. } => format!(
                        "ALTER TABLE {name} RENAME TO {new}; CREATE TABLE {name} (LIKE {}{new} INCLUDING ALL)",
                        if name.starts_with("attic.") { "attic." } else { "" }
                    ),
                    _ if name.starts_with("attic.") => return Ok(()),
                    _ => format!("ALTER TABLE {name} SET SCHEMA attic"),
                };
                if run(sql).await {
                    let now = tables(db).await;
                    // Out of its parent, a table is pgretire's only under its own name.
                    if now.iter().any(|it| it.oid == *oid && !it.attached) && !ours[table].attached {
                        self.taken.extend(ids);
                    }
                    self.impostors
                        .extend(now.iter().filter(|it| it.name == *name && it.oid != *oid).map(|it| it.name.clone()));
                }
            }
            Act::MoveToAnotherParent { table } => {
                let Some(Table { name, ids, attached, .. }) = ours.get(table) else { return Ok(()) };
                let detach = if *attached { format!("ALTER TABLE t DETACH PARTITION {name};") } else { String::new() };
                let values = ids.iter().map(i32::to_string).collect::<Vec<_>>().join(", ");
                if run(format!("{detach} ALTER TABLE elsewhere ATTACH PARTITION {name} FOR VALUES IN ({values})")).await
                {
                    self.taken.extend(ids);
                }
            }
            Act::Detach { table, concurrently } => {
                let Some(Table { name, lower, upper, ids, .. }) = attached(table) else { return Ok(()) };
                if run(format!(
                    "ALTER TABLE t DETACH PARTITION {name} {}",
                    if concurrently { "CONCURRENTLY" } else { "" }
                ))
                .await
                {
                    self.set_aside(ids.clone(), attach(name, lower, upper));
                }
            }
            Act::Attach => {
                let Some((ids, sql)) = self.aside.pop() else { return Ok(()) };
                if run(sql).await {
                    self.taken.retain(|id| !ids.contains(id));
                }
            }
            Act::Drop { table } => {
                let Some(Table { name, oid, .. }) = ours.get(table) else { return Ok(()) };
                if run(format!("DROP TABLE {name}")).await {
                    self.removed.insert(*oid);
                }
            }
            Act::Hold { row } => {
                let at = instant_of(row as i32, self.zone);
                let hold = self.operator.hold(Some("t"), Bounds::new(at, at + Duration::MINUTE), "audit").await?.hold;
                let is_there = tables(db).await.iter().any(|it| it.ids.contains(&(row as i32)));
                self.holds.push((hold.id, is_there.then_some(row as i32), self.zone));
            }
            Act::Release => {
                if let Some((id, ..)) = self.holds.pop() {
                    self.operator.release(id).await?;
                }
            }
            Act::Promise { row, days } => {
                let until: OffsetDateTime = self.now() + Duration::days(days);
                let promise = format!(
                    "SELECT pgretire.keep_until('t', at, to_timestamp({})) FROM t WHERE id = {row}",
                    until.unix_timestamp()
                );
                if db.connect().await.execute(&promise, &[]).await.is_ok_and(|rows| rows == 1) {
                    self.promises.push((row as i32, until));
                }
            }
        }
        Ok(())
    }

    fn set_aside(&mut self, ids: Vec<i32>, attach: String) {
        self.taken.extend(&ids);
        self.aside.push((ids, attach));
    }
}
