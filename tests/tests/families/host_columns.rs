//! Columns that a service adds to the built-in tables.

use pgretire_families::{Page, Upload};

use crate::service::*;
use crate::sweeping::*;

#[tokio::test]
async fn a_column_of_the_requests_is_archived_and_comes_back_or_is_refused_by_name() {
    let service = Service::new().await;
    let batch = service.finished().await;
    let add = r#"ADD "Tokens, used" int, ADD size int GENERATED ALWAYS AS (length(result)) STORED"#;
    service
        .db
        .run(&format!(r#"ALTER TABLE batch.requests {add}; UPDATE batch.requests SET "Tokens, used" = line"#))
        .await;
    let error = service.attempt(async |b, tx| b.archive(tx, batch).await).await.unwrap_err();
    assert!(error.to_string().contains(r#"would lose the column "Tokens, used""#), "{error}");

    service.db.run(&format!("ALTER TABLE batch.batch_requests_archive {add}")).await;
    let tokens = async |table| {
        service.db.column::<i32>(&format!(r#"SELECT "Tokens, used" FROM batch.{table} ORDER BY 1"#)).await
    };
    service.archive(batch).await;
    assert_eq!(tokens("batch_requests_archive").await, [1, 2, 3]);
    service.ok(async |b, tx| b.retry_requests(tx, batch, &[2]).await).await;
    assert_eq!(tokens("requests").await, [2]);
}

#[tokio::test]
async fn a_column_may_have_the_name_of_any_variable_of_the_functions() {
    let mut service = Service::new().await;
    service
        .db
        .run(
            r"DO $$ DECLARE t text; name text; BEGIN
                FOREACH t IN ARRAY '{files,batches,requests,request_templates,batch_requests_archive,owner_counts}'::text[] LOOP
                    FOR name IN
                        SELECT unnest(proargnames) FROM pg_proc WHERE pronamespace = 'batch'::regnamespace
                        UNION SELECT (regexp_matches(substring(prosrc FROM 'DECLARE(.*?)BEGIN'), '^    (\w+) ', 'gn'))[1]
                        FROM pg_proc WHERE pronamespace = 'batch'::regnamespace
                        UNION SELECT unnest('{b,f,r,kept_until,found}'::text[])
                        EXCEPT SELECT 'archive_bucket'
                    LOOP
                        EXECUTE format('ALTER TABLE batch.%I ADD IF NOT EXISTS %I int', t, name);
                    END LOOP;
                END LOOP;
            END $$",
        )
        .await;
    service.configure(|config| config.erase_after = std::time::Duration::from_secs(1)).await;
    let upload = Upload::by("ada").object_key("key").in_parts();
    let file = service.ok(async |b, tx| b.upload(tx, upload, &LINES).await).await.id;
    service.ok(async |b, tx| b.complete_upload(tx, file).await).await;
    let batch = service.create(file).await;
    service.answer(&service.claim(2).await[0]).await;
    service.archive(service.finish(batch).await).await;
    service
        .ok(async |b, tx| {
            b.retry_requests(tx, batch, &[2]).await?;
            b.delete_batch(tx, batch).await?;
            b.delete_file(tx, file).await?;
            b.undelete_file(tx, file).await?;
            b.undelete_batch(tx, batch).await?;
            b.lines(tx, file, Page::first(1)).await?;
            b.list_files(tx, "ada", None, 1).await?;
            b.list_batches(tx, "ada", None, 1).await?;
            b.cancel(tx, batch).await
        })
        .await;
    let kinds = [ARCHIVING, ERASE_BATCHES, ERASE_FILES, OBJECTS, RECOUNT, ORPHANS];
    service.set_clock(start() + time::Duration::DAY);
    service.sweep_all(&kinds).await;
    assert_eq!(service.results(batch).await, results_without(&[2]));
    service.delete_batch(batch).await;
    service.delete_file(file).await;
    service.go_to(due(0)).await;
    service.sweep_all(&kinds).await;
    service.retire(&[ARCHIVE, TEMPLATES]).await;
    assert_eq!((service.counts("ada").await, service.outbox().await), ((0, 0), vec!["key".to_owned()]));
}
