UPDATE pgretire.bucket_notes SET approved = true WHERE bucket_id = ANY ($1::integer[])
