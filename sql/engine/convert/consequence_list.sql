-- What partitioning the table $1 by the column $2 changes for the things that it has.
SELECT consequence FROM (
    SELECT 1, format('The trigger %I runs after a row has been given its partition. An insert fails if it leaves %I NULL '
                     'for the trigger to fill in, or if the trigger moves it to another partition.', tgname, $2::text)
    FROM pg_trigger WHERE tgrelid = $1 AND NOT tgisinternal AND tgtype & 7 = 7
    UNION ALL
    SELECT 2, format('Row triggers see a partition''s name in TG_TABLE_NAME. An UPDATE that moves a row to another partition '
                     'fires the DELETE and INSERT triggers, and no AFTER UPDATE trigger.')
    WHERE EXISTS (SELECT 1 FROM pg_trigger WHERE tgrelid = $1 AND NOT tgisinternal AND tgtype & 1 = 1)
    UNION ALL
    SELECT 3, format('The sequence of %I is made again, with its name and position. A direct call of nextval on it that waits '
                     'for the swap fails; an INSERT does not.', attname)
    FROM pg_attribute WHERE attrelid = $1 AND attidentity <> '' AND NOT attisdropped
    UNION ALL
    SELECT DISTINCT 4, format('The publication %I gets publish_via_partition_root, so that its subscribers go on seeing one table.', pubname)
    FROM pg_publication JOIN pg_publication_tables USING (pubname)
    JOIN pg_class c ON c.oid = $1 AND c.relname = tablename AND c.relnamespace::regnamespace::text = quote_ident(schemaname)
    WHERE NOT pubviaroot
    UNION ALL
    SELECT DISTINCT 5, 'Subscribers keep the rows of a partition that is dropped here.'
    FROM pg_publication_tables
    JOIN pg_class c ON c.oid = $1 AND c.relname = tablename AND c.relnamespace::regnamespace::text = quote_ident(schemaname)
    UNION ALL
    SELECT 6, 'Storage parameters stay with the partitions, since a partitioned table has none. New partitions copy them.'
    FROM pg_class WHERE oid = $1 AND reloptions IS NOT NULL
) AS consequences (position, consequence)
ORDER BY position, consequence
