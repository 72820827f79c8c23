SELECT right(gen_random_uuid()::text, 12) AS id, current_database()::text AS database, id AS database_id FROM pgretire.installation
