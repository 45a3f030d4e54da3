rows: 6_000
repeats: 1
cpu_slots: 20_000
gpu_slots: 4_000
cpu_peer_keys: 20_000
dict_keys: 5_000
token_rows: 1_000
compare_s: 0.0
