rows: 4000000
buffer_size: 100000
budget_s: 1.5
num_workers: [0, 1, 2, 4]
loader_repeats: 5
race_s: 300.0
repeats: 6
job_s: 3.0
