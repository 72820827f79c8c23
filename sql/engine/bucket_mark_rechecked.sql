UPDATE pgretire.bucket_notes SET rechecked = true, trouble = NULL, trouble_since = NULL WHERE bucket_id = $1
