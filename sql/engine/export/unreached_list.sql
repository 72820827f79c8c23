-- The files of the family $1 that nobody needs and that no engine with the store $2 deletes.
SELECT store || '/' || key FROM pgretire.exports
WHERE family = $1 AND state <> 'kept' AND store <> $2 AND database = current_database()
