//! The manual is true: its commands run, and print what it shows.
//!
//! `docs/development.md` tells a writer how a page is run.

#[expect(dead_code, reason = "its `main` reads the environment")]
mod first_program;
mod links;
mod output;
pub mod page;
pub mod reader;

use futures_util::future::join_all;
use pgretire_tests::{Deployment, Options, Ran, SUPERUSER, Sql, TestDb, connect, pgretire, start_server};

use self::page::Page;
use self::reader::Reader;

/// `pg_partman.rs` follows the first, on a server that has the extension. The suite `deployment` checks the second.
const CHECKED_ELSEWHERE: [&str; 2] = ["docs/pg-partman.md", "docs/deployment.md"];

#[tokio::test]
async fn every_page_runs_and_prints_what_it_shows() {
    let server = start_server(Options::default().setting("max_connections", "200")).await;
    connect(&server.url(SUPERUSER, SUPERUSER)).await.run("CREATE ROLE app; CREATE ROLE monitoring").await;
    let mut readers = Vec::new();
    for page in Page::all() {
        if !CHECKED_ELSEWHERE.contains(&page.path.as_str()) && !page.steps().is_empty() {
            readers.push((page, Deployment::on(TestDb::on(&server).await).await));
        }
    }
    assert!(readers.iter().any(|(page, _)| page.path == "README.md"));
    let drift = join_all(readers.iter().map(async |(page, site)| Reader::at(site).await.follow(page).await)).await;
    assert!(drift.iter().all(Vec::is_empty), "\n{}", drift.concat().join("\n"));
}

#[tokio::test]
async fn a_page_that_has_drifted_is_caught() {
    let site = Deployment::new().await;
    let reader = Reader::at(&site).await;
    let drift = async |text: &str| reader.follow(&Page { path: "page.md".to_owned(), text: text.to_owned() }).await;
    let console = |session: &str| format!("```console\n{session}\n```");

    for true_page in [
        console("$ date -u +%F\n2027-01-07"),
        console("$ echo took 5 ms for 3 KiB\ntook 2 s for 1.50 MiB"),
        console("$ seq 4\n1\n...\n4"),
        console("$ false\n$ echo $?\n1"),
        "<!-- not run: it would fail -->\n```sh\nfalse\n```".to_owned(),
    ] {
        assert_eq!(drift(&true_page).await, [""; 0]);
    }
    for false_page in [
        console("$ date -u +%F\n2027-01-08"),
        console("$ echo kept 30 days\nkept 31 days"),
        console("$ echo dropped 2\ndropped 3"),
        console("$ seq 2\n1"),
        console("$ seq 2\n1\n2\n3"),
        console("$ seq 4\n1\n...\n3"),
        console("$ false"),
        console("$ true\n$ echo $?\n3"),
        "```sh\npgretire plan --no-such-option\n```".to_owned(),
        "```sql\nSELECT no_such_column;\n```".to_owned(),
        "```toml\nno_such_key = 1\n```".to_owned(),
    ] {
        assert_eq!(drift(&false_page).await.len(), 1, "{false_page}");
    }
}

#[tokio::test]
async fn the_reference_lists_every_command_and_option() {
    let reference = Page::read("docs/commands.md").text;
    let help = async |arguments: &[&str]| {
        let mut command = pgretire();
        command.args(arguments).arg("-h");
        Ran::of(command).await.exits(0).stdout.clone()
    };
    let general = help(&[]).await;
    let listed = general.lines().skip_while(|line| *line != "Commands:").skip(1);
    let names: Vec<_> = listed.map_while(|line| line.split_whitespace().next()).filter(|it| *it != "help").collect();
    assert!(names.contains(&"plan"), "{general}");
    for name in names {
        assert!(reference.contains(&format!("| `{name}")), "the command {name}");
        for word in help(&[name]).await.split_whitespace().filter(|word| word.starts_with("--")) {
            assert!(reference.contains(word.trim_end_matches([':', ','])), "the option {word} of {name}");
        }
    }
}

#[tokio::test]
async fn the_first_program_drops_what_is_due() {
    assert_eq!(Page::read("docs/embedding.md").block_with("fn main"), include_str!("manual/first_program.rs").trim());
    let site = Deployment::new().await;
    site.daily_table("events", [-40, 0]).await;
    first_program::maintain(&site.url()).await.unwrap();
    assert!(!site.exists("events_m40").await && site.exists("events_0").await);
}
