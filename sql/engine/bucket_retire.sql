UPDATE pgretire.buckets SET state = 'retired', relation = NULL, retired_at = $2 WHERE id = $1
