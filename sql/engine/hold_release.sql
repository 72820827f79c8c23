DELETE FROM pgretire.holds WHERE id = $1 RETURNING *
