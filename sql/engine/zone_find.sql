-- Of the zones $2, and with $3 all others, the first in which most of the instants $1 are midnight, and how many are.
SELECT name, (SELECT count(*) FROM unnest($1::timestamptz[]) at WHERE (at AT TIME ZONE name)::time = '00:00') AS midnights
FROM (
    SELECT * FROM unnest($2::text[]) WITH ORDINALITY AS likely (name, place)
    UNION ALL
    SELECT name, NULL FROM pg_timezone_names WHERE $3 AND name ~ '^(Africa|America|Asia|Atlantic|Australia|Europe|Indian|Pacific)/'
) zones
ORDER BY midnights DESC, place, name LIKE 'Europe/%' DESC, name LIMIT 1
