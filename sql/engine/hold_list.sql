SELECT * FROM pgretire.holds ORDER BY id
