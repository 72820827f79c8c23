DELETE FROM pgretire.holds WHERE id = $1 AND part_of IS NULL RETURNING *
