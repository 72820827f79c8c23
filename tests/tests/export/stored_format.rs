//! An export of format 1 stays readable. The files in `format-1/` are never written again.

use pgretire::Bounds;
use pgretire_export::{Import, Store};
use pgretire_tests::{Sql, TestDb};

#[tokio::test]
async fn an_export_of_format_1_with_every_form_imports_as_it_was_written() {
    let (db, folder) = (TestDb::new().await, concat!(env!("CARGO_MANIFEST_DIR"), "/tests/export/format-1"));
    let mut client = db.connect().await;
    client.run(include_str!("format-1/table.sql")).await;
    Store::open(folder).unwrap().import(&mut client, &Import::new("t", Bounds::ALL, "back"), |_, _| {}).await.unwrap();
    let [expected, imported] = ["t", "back"].map(|table| format!("SELECT r::text FROM {table} r ORDER BY at"));
    assert_eq!(client.column::<String>(&imported).await, client.column::<String>(&expected).await);
}
