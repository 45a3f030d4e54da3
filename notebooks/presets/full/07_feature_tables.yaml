rows: 4000000
plain_hash_rows: 524288
compare_s: 10.0
