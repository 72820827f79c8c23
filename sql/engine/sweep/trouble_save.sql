UPDATE pgretire.sweeps SET trouble = $2 WHERE name = $1 AND trouble IS DISTINCT FROM $2
