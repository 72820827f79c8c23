SELECT to_char($1, 'YYYYMMDD')
