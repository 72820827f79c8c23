//! The Grafana dashboard's queries, asked of a Prometheus that scrapes the daemon.

use std::fs;

use pgretire_tests::{DAILY, Deployment, Sql, eventually};
use serde_json::Value;

use crate::listener::Listener;
use crate::prometheus::Prometheus;
use crate::read;

/// The first drop hangs with its lock held, the second fails, and the third succeeds.
const TROUBLED_DROPS: &str = "
    CREATE SEQUENCE public.drops;
    CREATE FUNCTION public.trouble() RETURNS event_trigger LANGUAGE plpgsql SECURITY DEFINER AS $$ BEGIN
        CASE nextval('public.drops') WHEN 1 THEN PERFORM pg_sleep(3600); WHEN 2 THEN RAISE 'not now'; ELSE END CASE;
    END $$;
    CREATE EVENT TRIGGER trouble ON sql_drop WHEN tag IN ('DROP TABLE') EXECUTE FUNCTION public.trouble()";

/// Continues the family `t`. The export of day -40 has expired as soon as its partition is dropped.
const CONFIG: &str = "
export_retention = '35 days'
[sweeps.users]
table = 'users'
where = 'id <= 7'
enabled = true
[engine]
poll_interval = '100 ms'
max_backoff = '100 ms'
[sweeper]
count_interval = '100 ms'
";

/// Longer than the test, as one bar of a panel is.
const WIDE: &str = "5m";

struct Dashboard {
    json: Value,
    /// Each variable, with the value that it has when the dashboard is opened.
    variables: Vec<(String, String)>,
}

impl Dashboard {
    /// Fills the variables as Grafana does, each from its own query.
    async fn open(prometheus: &Prometheus) -> Self {
        let json: Value = serde_json::from_str(&read("packaging/dashboard.json")).unwrap();
        let mut dashboard = Self { json: json.clone(), variables: Vec::new() };
        for variable in json["templating"]["list"].as_array().unwrap().iter().filter(|it| it["type"] == "query") {
            let query = dashboard.expand(&variable["query"], WIDE);
            let arguments = query.strip_prefix("label_values(").and_then(|rest| rest.strip_suffix(')'));
            let (selector, label) = arguments.and_then(|it| it.rsplit_once(", ")).expect(&query);
            let offered = prometheus.label_values(selector, label).await;
            assert!(!offered.is_empty(), "{query} offers nothing");
            let value = variable["allValue"].as_str().unwrap_or(&offered[0]);
            dashboard.variables.push((format!("${}", variable["name"].as_str().unwrap()), value.to_owned()));
        }
        dashboard
    }

    fn expand(&self, query: &Value, interval: &str) -> String {
        let query = query.as_str().unwrap().replace("$__interval", interval);
        self.variables.iter().fold(query, |query, (name, value)| query.replace(name, value))
    }

    /// Each query, with the title of its panel. A collapsed row holds its panels itself.
    fn targets(&self) -> impl Iterator<Item = (&str, &Value)> {
        let panels = items(&self.json["panels"]).flat_map(|panel| items(&panel["panels"]).chain([panel]));
        panels.flat_map(|panel| items(&panel["targets"]).map(move |target| (panel["title"].as_str().unwrap(), target)))
    }

    async fn shows(&self, prometheus: &Prometheus, title: &str, interval: &str) -> Vec<f64> {
        let (_, target) = self.targets().find(|(it, _)| *it == title).expect(title);
        prometheus.query(&self.expand(&target["expr"], interval)).await.into_iter().map(|(_, value)| value).collect()
    }
}

fn items(array: &Value) -> impl Iterator<Item = &Value> {
    array.as_array().into_iter().flatten()
}

/// Every `metric{labels}` in a query. An `or` would hide one that matches nothing.
fn selectors(query: &str) -> impl Iterator<Item = &str> {
    query.match_indices('{').map(move |(brace, _)| {
        let start = query[..brace].trim_end_matches(|c: char| c.is_alphanumeric() || c == '_').len();
        &query[start..=brace + query[brace..].find('}').unwrap()]
    })
}

async fn start_daemon(site: &Deployment) -> Listener {
    site.daily_table("t", [-40, -1]).await;
    site.run("CREATE TABLE users (id int PRIMARY KEY); INSERT INTO users SELECT generate_series(1, 10)").await;
    let store = site.folder().join("exports");
    fs::create_dir(&store).unwrap();
    site.configure(format!("{DAILY}export = '{}'{CONFIG}", store.display()));
    site.pgretire("migrate").await.exits(0);
    site.superuser().await.run(TROUBLED_DROPS).await;
    Listener::start(site.command(&["run", "--listen", "127.0.0.1:0"]), "serving").await
}

/// A counter exists only after its first event, so each kind of event has to happen.
async fn stall_a_reader_and_let_the_work_finish(site: &Deployment, prometheus: &Prometheus) {
    let hangs = "SELECT count(*) > 0 FROM pg_stat_activity JOIN pg_locks USING (pid)
                 WHERE wait_event = 'PgSleep' AND datname = current_database()
                   AND relation = 't_m40'::regclass AND mode = 'AccessExclusiveLock'";
    site.wait_until(hangs).await;
    site.run("TABLE t_m40").await;
    let finished = "pgretire_exports_deleted_total and on () pgretire_sweep_rows_total == 7
                    and on () pgretire_sweep_walk_seconds >= 0 and on () pgretire_family_failing == 0";
    eventually("Prometheus has seen the last event", async || !prometheus.query(finished).await.is_empty()).await;
}

#[tokio::test]
async fn every_query_of_the_dashboard_gets_data_from_prometheus() {
    let site = Deployment::new().await;
    let daemon = start_daemon(&site).await;
    let prometheus = Prometheus::scraping(&daemon).await;
    stall_a_reader_and_let_the_work_finish(&site, &prometheus).await;

    let dashboard = Dashboard::open(&prometheus).await;
    for (title, target) in dashboard.targets() {
        let query = dashboard.expand(&target["expr"], WIDE);
        for selector in selectors(&query) {
            assert!(!prometheus.query(selector).await.is_empty(), "{title}: nothing matches {selector}");
        }
        let series = prometheus.query(&query).await;
        assert!(!series.is_empty(), "{title}: no data for {query}");
        let legend = target["legendFormat"].as_str().unwrap_or_default();
        for label in legend.split("{{").skip(1).filter_map(|rest| rest.split("}}").next()) {
            assert!(series.iter().all(|(labels, _)| labels[label].is_string()), "{title}: no label {label}");
        }
    }

    let figures =
        [("Daemons on a primary", 1), ("Failing families", 0), ("Created", 5), ("Dropped", 1), ("Rows swept", 7)];
    for (title, figure) in figures {
        assert_eq!(dashboard.shows(&prometheus, title, WIDE).await, [f64::from(figure)], "{title}");
    }
    let counted_once = async || dashboard.shows(&prometheus, "Dropped", "2s").await.is_empty();
    eventually("a later bar does not count the drop again", counted_once).await;
}
