//! The faults in the protocol of release 0.1.0. Each story is played with that command and with today's, and
//! returns whether all went right. The `protocol` suite has the details, through the library.

use std::time::Duration;

use pgretire_tests::link::Link;
use pgretire_tests::{DAILY, Deployment, Options, RECENT, Ran, Sql, TestDb, eventually_some};

use crate::gate::{Gate, Point};
use crate::released;

const ADD_DEFAULT: &str = "CREATE TABLE rest PARTITION OF t DEFAULT";

/// The table `t` with the due day -40, registered by one of the two commands.
struct Stage {
    site: Deployment,
    is_release: bool,
}

async fn only_today(options: Option<Options>, story: impl AsyncFn(&Stage) -> bool) {
    let server = match options {
        Some(options) => Some(pgretire_tests::start_server(options).await),
        None => None,
    };
    for is_release in [true, false] {
        let db = if let Some(server) = &server { TestDb::on(server).await } else { TestDb::new().await };
        let stage = Stage { site: Deployment::on(db).await, is_release };
        stage.site.daily_table("t", [-40].into_iter().chain(RECENT)).await;
        stage.site.configure(DAILY.replace("retire = true", ""));
        for arguments in ["migrate", "run --once"] {
            stage.run(&stage.site.url(), arguments).await.exits(0);
        }
        stage.site.configure(DAILY);
        assert_eq!(
            story(&stage).await,
            !is_release,
            "with {}",
            if is_release { "the release" } else { "today's command" }
        );
    }
}

impl Stage {
    async fn run(&self, url: &str, arguments: &str) -> Ran {
        let mut today = self.site.command(&arguments.split(' ').collect::<Vec<_>>());
        today.env("DATABASE_URL", url);
        Ran::of(if self.is_release { released::command(&self.site, url, arguments) } else { today }).await
    }

    async fn run_once(&self, settings: &str) -> Ran {
        self.site.configure(format!("{DAILY}{settings}\n"));
        self.run(&self.site.url(), "run --once").await
    }

    /// Runs once, and plays `meanwhile` from when the command has come to `point`.
    async fn run_with_pause(&self, point: Point, meanwhile: impl AsyncFnOnce(&Gate)) {
        let gate = Gate::new(&self.site, point);
        let url = gate.url(&self.site);
        tokio::join!(self.run(&url, "run --once"), async {
            gate.reached().await;
            meanwhile(&gate).await;
            gate.move_to(crate::gate::NOWHERE);
        });
    }

    /// Kills a run that has fenced the day, before it can detach it.
    async fn leave_fenced(&self) {
        let gate = Gate::new(&self.site, released::BEFORE_DETACH);
        let url = gate.url(&self.site);
        tokio::select! { ran = self.run(&url, "run --once") => panic!("{ran:?}"), () = gate.reached() => {} }
        drop(gate);
        let sessions = "pg_stat_activity WHERE datname = current_database() AND application_name = 'pgretire'";
        self.site.wait_until(&format!("SELECT count(*) = 0 FROM {sessions}")).await;
    }

    async fn before_ddl(&self, pattern: &str, body: &str) {
        let trigger = format!(
            "CREATE FUNCTION meddle() RETURNS event_trigger LANGUAGE plpgsql AS
                 $$ BEGIN IF current_query() ~ '{pattern}' THEN {body}; END IF; END $$;
             CREATE EVENT TRIGGER meddle ON ddl_command_start EXECUTE FUNCTION meddle()"
        );
        self.site.superuser().await.run(&trigger).await;
    }
}

#[tokio::test]
async fn a_day_that_a_late_job_keeps_never_leaves_its_parent() {
    only_today(None, async |stage @ Stage { site, .. }| {
        site.run(
            "CREATE SEQUENCE detaches;
             CREATE FUNCTION arrive() RETURNS trigger LANGUAGE plpgsql AS
                 'BEGIN INSERT INTO public.t VALUES (100, public.day(-40), ''running''); RETURN NULL; END';
             CREATE TRIGGER arrive AFTER UPDATE ON pgretire.buckets FOR EACH ROW WHEN (NEW.state = 'retiring') EXECUTE FUNCTION arrive()",
        )
        .await;
        stage.before_ddl("DETACH", "PERFORM nextval('public.detaches')").await;
        stage.run_once("unfinished = \"state <> 'done'\"").await.says(&["t_m40", "restored"]);
        site.value("SELECT NOT is_called FROM detaches").await
    })
    .await;
}

#[tokio::test]
async fn a_deletion_after_the_fence_is_published() {
    only_today(Some(Options::default().setting("wal_level", "logical")), async |stage @ Stage { site, .. }| {
        site.run("ALTER TABLE t ADD PRIMARY KEY (id, at); CREATE PUBLICATION p FOR TABLE t WITH (publish_via_partition_root)").await;
        let (admin, slot) = (site.superuser().await, site.name());
        admin.run(&format!("SELECT pg_create_logical_replication_slot('{slot}', 'pgoutput')")).await;
        let changes = format!("pg_logical_slot_peek_binary_changes('{slot}', NULL, NULL, 'proto_version', '1', 'publication_names', 'p')");
        let leaving: Point = if stage.is_release { released::BEFORE_DETACH } else { released::BEFORE_DROP_TABLE };
        let delete = async |gate: &Gate| {
            let writer = site.begin("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; TABLE t").await;
            gate.move_to(crate::gate::NOWHERE);
            site.wait_until_any_blocked().await;
            assert_eq!(writer.execute("DELETE FROM t WHERE id = -40", &[]).await.unwrap(), 1);
            writer.run("COMMIT").await;
        };
        stage.run_with_pause(leaving, delete).await;
        admin.value(&format!("SELECT count(*) = 1 FROM {changes} WHERE get_byte(data, 0) = ascii('D')")).await
    })
    .await;
}

/// The table `shard` stands for the partition's rows on a Citus worker.
#[tokio::test]
async fn a_row_that_is_prepared_on_a_worker_keeps_its_day() {
    only_today(Some(Options::default().setting("max_prepared_transactions", "2")), async |stage @ Stage { site, .. }| {
        let catalog = "SET allow_system_table_mods = on;
                       CREATE TABLE pg_catalog.pg_dist_partition AS SELECT relid AS logicalrelid FROM pg_partition_tree('t');
                       GRANT SELECT ON pg_dist_partition TO PUBLIC";
        site.superuser().await.run(catalog).await;
        site.run("CREATE TABLE shard (state text)").await;
        stage.before_ddl("t_m40", "LOCK public.shard").await;
        site.begin("INSERT INTO shard VALUES ('running'); PREPARE TRANSACTION 'worker'").await;
        tokio::join!(stage.run_once("unfinished = 'EXISTS (SELECT 1 FROM public.shard)'"), async {
            site.wait_until_any_blocked().await;
            site.run("COMMIT PREPARED 'worker'").await;
        });
        site.exists("t_m40").await
    })
    .await;
}

#[tokio::test]
async fn a_slow_guard_is_never_asked_under_a_table_lock() {
    only_today(None, async |Stage { site, is_release }| {
        site.run(ADD_DEFAULT).await;
        site.configure(format!("{DAILY}guard = 'SELECT false FROM pg_sleep(0.4)'\n"));
        let (application, url) = (site.connect().await, site.url());
        let updates = async {
            loop {
                application.run("UPDATE t SET state = 'done' WHERE id = 0; SELECT pg_sleep(0.001)").await;
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
        };
        // The release would go on trying for the whole minute.
        let run = if *is_release {
            released::command(site, &url, "run --once --timeout 2s")
        } else {
            site.command(&["run", "--once"])
        };
        tokio::select! { _ = Ran::of(run) => {}, () = updates => {} }
        !site.exists("t_m40").await
    })
    .await;
}

#[tokio::test]
async fn a_replica_without_the_guard_drops_nothing() {
    only_today(None, async |stage| {
        stage.run_once("guard = 'SELECT true'").await;
        stage.run_once("").await;
        stage.site.exists("t_m40").await
    })
    .await;
}

#[tokio::test]
async fn a_fenced_day_that_an_operator_detaches_is_left_alone() {
    only_today(None, async |stage @ Stage { site, .. }| {
        stage.leave_fenced().await;
        site.run("ALTER TABLE t DETACH PARTITION t_m40").await;
        stage.run_once("").await;
        site.exists("t_m40").await
    })
    .await;
}

#[tokio::test]
async fn a_hold_on_a_family_inside_a_day_in_its_grace_keeps_it() {
    only_today(None, async |stage @ Stage { site, .. }| {
        site.run(
            "CREATE TABLE t_m50 PARTITION OF t FOR VALUES FROM (day(-50)) TO (day(-49)) PARTITION BY RANGE (at);
             CREATE TABLE morning PARTITION OF t_m50 FOR VALUES FROM (day(-50)) TO (day(-49.5))",
        )
        .await;
        stage.run_once("grace = '1 day'").await.exits(0);
        site.configure("[families.inner]\ntable = 't_m50'\ninterval = 'hour'\nretention = '10 years'\n");
        stage.run(&site.url(), "hold inner --note audit").await.exits(0);
        crate::retirements::let_the_grace_pass(site).await;
        site.run("UPDATE pgretire.families SET settled_for = NULL").await;
        stage.run_once("grace = '1 day'").await.says(&["t_m40", "dropped"]);
        site.exists("morning").await
    })
    .await;
}

#[tokio::test]
async fn a_run_drops_nothing_once_a_later_release_has_migrated() {
    only_today(None, async |stage @ Stage { site, .. }| {
        let migrate = "INSERT INTO pgretire.pgretire_migrations VALUES (1000, 'later', '2030-01-01T00:00:00Z', '0')";
        stage.run_with_pause(released::BEFORE_DETACH, async |_| site.run(migrate).await).await;
        site.exists("t_m40").await
    })
    .await;
}

#[tokio::test]
async fn a_finalize_that_the_server_keeps_refusing_is_not_tried_without_end() {
    only_today(None, async |stage @ Stage { site, .. }| {
        site.run("CREATE SEQUENCE tries").await;
        stage.leave_fenced().await;
        site.leave_detach_pending("t", "t_m40").await;
        stage.before_ddl("FINALIZE", "PERFORM nextval('public.tries'); RAISE foreign_key_violation").await;
        tokio::select! {
            _ = stage.run_once("") => site.value("SELECT is_called FROM tries").await,
            () = site.wait_until("SELECT last_value > 20 FROM tries") => false,
        }
    })
    .await;
}

#[tokio::test]
async fn no_fence_stands_behind_an_autovacuum_that_is_slow_to_give_way() {
    let options = Options::default().setting("autovacuum_naptime", "1").setting("deadlock_timeout", "60s");
    only_today(Some(options), async |stage @ Stage { site, .. }| {
        site.run(
            "ALTER TABLE t_m40 SET (autovacuum_vacuum_cost_delay = 100, autovacuum_vacuum_cost_limit = 1);
             INSERT INTO t SELECT n, day(-40), repeat('x', 500) FROM generate_series(100, 20000) n",
        )
        .await;
        let admin = site.superuser().await;
        let vacuum = "SELECT min(pid) FROM pg_stat_progress_vacuum WHERE relid = 't_m40'::regclass AND datname = current_database()";
        let pid: i32 = eventually_some("autovacuum starts", async || admin.value(vacuum).await).await;
        let url = site.url();
        tokio::select! {
            ran = stage.run(&url, "run --once") => panic!("{ran:?}"),
            _ = site.wait_until_blocked_by(pid) => site.fences().await == 0,
        }
    })
    .await;
}

#[tokio::test]
async fn no_round_trip_happens_under_a_table_lock() {
    only_today(Some(Options::default().tcp()), async |stage @ Stage { site, .. }| {
        site.run(ADD_DEFAULT).await;
        let link = Link::recording(site, Duration::from_millis(15)).await;
        stage.run(link.url(), "run --once").await.says(&["t_m40", "dropped"]);
        link.take_round_trips().iter().all(|trip| trip.under_locks.is_empty())
    })
    .await;
}
