//! Exporting and importing one partition, beside bare binary `COPY` and DuckDB's PostgreSQL reader.

use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::BoxFuture;
use pgretire::{Engine, ExportSource, Exporter, FamilySpec, Interval, Result, Settings, Verified, async_trait};
use pgretire_export::Store;
use pgretire_tests::{DAILY, Deployment, RECENT, Server, TestDb, installed, without_pg_environment};
use tokio::process::Command;
use tokio_postgres::Client;

use crate::commands::peak_of;
use crate::measure::{heading, median, ms, ratio, row, settle, timed};

const ROUNDS: usize = 3;

struct Shape {
    label: &'static str,
    rows: u32,
    /// The columns besides `id` and `at`, as expressions over the row's number `n`.
    columns: String,
}

fn shapes() -> [Shape; 4] {
    let mixed = "(hashint4(n) & 1023) AS tenant, md5(n::text)::uuid AS request, (ARRAY['view', 'click', 'buy'])[n % 3 + 1] AS kind,
        ((hashint4(-n) & 131071) / 100.0)::numeric(12, 2) AS amount, hashint4(n + 1) / 7e0::float8 AS score,
        jsonb_build_object('path', '/items/' || (hashint4(n) & 65535), 'ok', n % 7 > 0) AS details,
        'user ' || (hashint4(n + 2) & 16383) || ' opened the page from the campaign ' || n % 89 AS message";
    let wide = (0..200).map(|c| match c % 4 {
        0 => format!("hashint4(n + {c}) & 65535 AS c{c}"),
        1 => format!("(hashint4(n + {c}) & 4095) / 8e0::float8 AS c{c}"),
        2 => format!("'v' || (hashint4(n + {c}) & 255) AS c{c}"),
        _ => format!("nullif(n % 3, 0) > 1 AS c{c}"),
    });
    let large = "(SELECT string_agg(md5((n * 40000 + part)::text), ' ') FROM generate_series(1, 32000) part) AS body";
    [
        Shape { label: "2,000,000 mixed rows", rows: 2_000_000, columns: mixed.to_owned() },
        Shape {
            label: "5,000,000 narrow rows",
            rows: 5_000_000,
            columns: "(hashint4(n) & 65535) / 16e0::float8 AS value".to_owned(),
        },
        Shape { label: "100,000 rows of 202 columns", rows: 100_000, columns: wide.collect::<Vec<_>>().join(", ") },
        Shape { label: "200 values of 1 MB", rows: 200, columns: large.to_owned() },
    ]
}

/// One round's figures.
#[derive(Default)]
struct Round {
    copy_to: Duration,
    duckdb: Duration,
    written: Duration,
    verified: Duration,
    command: Duration,
    copy_from: Duration,
    import: Duration,
    /// The sizes of DuckDB's file and ours, and the memory of DuckDB, the export and the import.
    megabytes: [f64; 5],
}

pub async fn run(server: &Arc<Server>) {
    let mut results = Vec::new();
    for shape in shapes() {
        let site = fill(server, &shape).await;
        let mut rounds = Vec::new();
        for number in 0..ROUNDS {
            rounds.push(round(&site, shape.rows, number == 0).await);
        }
        results.push((shape.label, rounds));
    }
    let time = |rounds: &[Round], part: fn(&Round) -> Duration| median(rounds.iter().map(part).collect());
    let beside = |a, b| format!("{} ({})", ms(a), ratio(a, b));
    let columns = [
        "rows",
        "bare COPY",
        "DuckDB",
        "written (of DuckDB)",
        "and read back (of COPY)",
        "`run --once`",
        "bare COPY FROM",
        "`import`",
    ];
    heading("Export and import", &columns);
    for (label, rounds) in &results {
        let (to, duckdb, from) =
            (time(rounds, |it| it.copy_to), time(rounds, |it| it.duckdb), time(rounds, |it| it.copy_from));
        let ours = [
            beside(time(rounds, |it| it.written), duckdb),
            beside(time(rounds, |it| it.verified), to),
            ms(rounds[0].command),
        ];
        row(
            label,
            [ms(to), ms(duckdb)].into_iter().chain(ours).chain([ms(from), beside(time(rounds, |it| it.import), from)]),
        );
    }
    heading(
        "Files and peak memory, MB",
        &["rows", "DuckDB's file", "our files", "DuckDB's memory", "`run --once`", "`import`"],
    );
    results.iter().for_each(|(label, rounds)| row(label, rounds[0].megabytes.map(|it| format!("{it:.1}"))));
}

/// The table `source` has the rows. Each export takes a copy of it, since it drops that.
async fn fill(server: &Arc<Server>, Shape { rows, columns, .. }: &Shape) -> Deployment {
    let site = Deployment::on(TestDb::on(server).await).await;
    site.run(&format!(
        "CREATE UNLOGGED TABLE source AS
         SELECT n::bigint AS id, day(-40) + (n + (hashint4(n) & 255) / 256.0) * interval '23 hours' / {rows} AS at, {columns}
         FROM generate_series(1, {rows}) n;
         CREATE TABLE t (LIKE source) PARTITION BY RANGE (at)"
    ))
    .await;
    for day in RECENT {
        site.run(&format!("CREATE TABLE \"t{day}\" PARTITION OF t FOR VALUES FROM (day({day})) TO (day({day} + 1))"))
            .await;
    }
    site.pgretire("migrate").await.exits(0);
    site
}

async fn add_due_day(site: &Deployment) {
    site.run("CREATE UNLOGGED TABLE due AS TABLE source; ALTER TABLE t ATTACH PARTITION due FOR VALUES FROM (day(-40)) TO (day(-39))").await;
    site.run("VACUUM (FREEZE, ANALYZE) due").await;
    settle(site).await;
}

async fn round(site: &Deployment, rows: u32, with_command: bool) -> Round {
    let (folder, mut round) = (tempfile::tempdir().unwrap(), Round::default());
    let [store, bare, peer] =
        ["store", "bare", "peer.parquet"].map(|name| folder.path().join(name).display().to_string());
    site.configure(format!("{DAILY}brake = false\nexport = {store:?}\n"));
    std::fs::create_dir(&store).unwrap();
    // Each round has a store of its own.
    site.run("DELETE FROM pgretire.families").await;
    if with_command {
        add_due_day(site).await;
        (round.command, round.megabytes[3]) = timed(peak_of(site.command(&["run", "--once"]).into())).await;
        std::fs::remove_dir_all(Path::new(&store).join("t")).unwrap();
        site.run("DELETE FROM pgretire.families").await;
    }
    add_due_day(site).await;
    round.copy_to = timed(peak_of(psql(site, &format!("\\copy due TO '{bare}' (FORMAT binary)")))).await.0;
    (round.duckdb, round.megabytes[2]) = timed(peak_of(duckdb(site, &peer))).await;
    round.megabytes[0] = Path::new(&peer).metadata().unwrap().len() as f64 / 1e6;
    settle(site).await;

    let timer = Timer(Store::open(&store).unwrap(), Arc::default());
    let spec = FamilySpec::new("t", "t", Interval::Day, "30 days".parse().unwrap()).export(timer.clone()).retire(true);
    let engine = Engine::new(site.pool(), vec![spec], Settings::default()).unwrap();
    let (verified, tick) = timed(engine.tick()).await;
    assert_eq!(tick.unwrap().retired().count(), 1);
    (round.verified, round.written) = (verified, *timer.1.lock().unwrap());
    round.megabytes[1] = timer.0.exports(None).await.unwrap().exports[0].bytes as f64 / 1e6;

    site.run("CREATE TABLE back (LIKE source)").await;
    settle(site).await;
    round.copy_from = timed(peak_of(psql(site, &format!("\\copy back FROM '{bare}' (FORMAT binary)")))).await.0;
    site.run("DROP TABLE back").await;
    settle(site).await;
    let import = site.command(&["import", "t", "--from", "2000-01-01Z", "--before", "2100-01-01Z", "--into", "back"]);
    (round.import, round.megabytes[4]) = timed(peak_of(import.into())).await;
    assert_eq!(site.value::<i64>("SELECT count(*) FROM back").await, i64::from(rows));
    site.run("DROP TABLE back").await;
    round
}

fn psql(site: &Deployment, statement: &str) -> Command {
    let mut psql = without_pg_environment(std::process::Command::new(site.server().binaries().program("psql")));
    psql.args(["--no-psqlrc", "--set=ON_ERROR_STOP=1", "--command", statement, &site.url()]);
    psql.into()
}

fn duckdb(site: &Deployment, file: &str) -> Command {
    let reader = Path::new(env!("CARGO_MANIFEST_DIR")).join("../target/peers/postgres_scanner.duckdb_extension");
    let mut duckdb = without_pg_environment(std::process::Command::new(installed("duckdb-cli", "duckdb")));
    let script = format!(
        "SET autoinstall_known_extensions = false; LOAD '{}'; ATTACH '{}' AS pg (TYPE postgres, READ_ONLY);
         COPY pg.due TO '{file}' (FORMAT parquet, COMPRESSION zstd)",
        reader.display(),
        site.url()
    );
    duckdb.args(["-init", "/dev/null", "-batch", "-bail", "-c", &script]);
    duckdb.into()
}

/// Notes how long the files took to write, before they were read back.
#[derive(Clone)]
struct Timer(Store, Arc<Mutex<Duration>>);

#[async_trait]
impl Exporter for Timer {
    fn location(&self) -> &str {
        self.0.location()
    }

    async fn probe(&self) -> Result<()> {
        self.0.probe().await
    }

    fn key(&self, source: &ExportSource) -> String {
        self.0.key(source)
    }

    async fn write(&self, db: &Client, source: &ExportSource) -> Result<BoxFuture<'static, Result<Verified>>> {
        let (time, verification) = timed(self.0.write(db, source)).await;
        *self.1.lock().unwrap() = time;
        verification
    }

    async fn stamp(&self, key: &str) -> Result<Option<String>> {
        self.0.stamp(key).await
    }

    async fn delete(&self, key: &str) -> Result<()> {
        self.0.delete(key).await
    }
}
