rows: 4000000
repeats: 5
plain_hash_rows: 524288
compare_s: 10.0
