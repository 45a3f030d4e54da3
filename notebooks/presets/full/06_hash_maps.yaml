rows: 4_000_000
cpu_slots: 100_000_000
cpu_row_gib: 64.0
cpu_peer_keys: 20_000_000
dict_keys: 2_000_000
token_rows: 2_000_000
compare_s: 10.0
