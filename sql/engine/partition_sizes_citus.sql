SELECT root, citus_total_relation_size(root::regclass) FROM unnest($1::oid[]) AS root
