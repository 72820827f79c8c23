-- Items of queue $1 and keys $2 that are due after $4 were put there by a wrong clock. They are due at $3.
UPDATE pgretire.outbox SET due_at = $3 WHERE queue = $1 AND key = ANY ($2) AND due_at > $4
