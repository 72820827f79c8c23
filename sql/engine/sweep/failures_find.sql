SELECT key FROM pgretire.sweep_failures WHERE sweep = $1 AND key = ANY ($2)
