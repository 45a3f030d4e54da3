rows: 6000
repeats: 1
loader_repeats: 1
race_s: 0.0
batch_size: 512
step_ms: 1.0
buffer_size: 500
budget_s: 0.02
num_workers: [0, 2]
prefetch_factors: [2, 8]
job_s: 0.05
