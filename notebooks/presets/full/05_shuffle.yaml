rows: 4000000
loader_repeats: 5
race_s: 40.0
buffer_size: 100000
budget_s: 0.5
shuffle_rows: 200000
shuffle_seeds: 8
job_s: 3.0
