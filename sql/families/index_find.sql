-- Whether the index $2 of the table $1 is valid. No row if there is none.
SELECT i.indisvalid FROM pg_index i WHERE i.indrelid = to_regclass($1::text) AND i.indexrelid = to_regclass($2::text)
