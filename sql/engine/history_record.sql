INSERT INTO pgretire.history_entries (at, family, event, table_schema, table_name, lower_bound, upper_bound, detail)
VALUES (coalesce($1, now()), $2, $3, $4, $5, $6, $7, $8)
