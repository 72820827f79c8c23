SELECT EXISTS (SELECT 1 FROM pg_dist_partition WHERE logicalrelid = $1::oid::regclass)
