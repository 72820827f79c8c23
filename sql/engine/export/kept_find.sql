-- The newest export that the family $1 keeps in the store $2.
SELECT key FROM pgretire.exports WHERE family = $1 AND store = $2 AND state = 'kept' AND database = current_database()
ORDER BY id DESC LIMIT 1
