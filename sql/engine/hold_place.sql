INSERT INTO pgretire.holds (family, lower_bound, upper_bound, note, placed_at)
VALUES ($1, $2, $3, $4, coalesce($5, now()))
RETURNING *
