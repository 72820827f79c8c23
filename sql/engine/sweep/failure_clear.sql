DELETE FROM pgretire.sweep_failures WHERE sweep = $1 AND key = $2
