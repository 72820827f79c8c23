-- Releases the brake of the family $1, unless a tick later than the one at $2 may have armed it anew.
UPDATE pgretire.families SET brake = NULL WHERE name = $1 AND (brake = 'new' OR ticked_at IS NOT DISTINCT FROM $2)
