-- Which of the virtual transactions $1 have not ended. Predicate locks outlive theirs.
SELECT DISTINCT virtualtransaction FROM pg_locks WHERE virtualtransaction = ANY ($1::text[]) AND mode <> 'SIReadLock'
