INSERT INTO pgretire.sweeps (name)
SELECT $1::text WHERE NOT EXISTS (SELECT 1 FROM pgretire.sweeps WHERE name = $1)
ON CONFLICT DO NOTHING
