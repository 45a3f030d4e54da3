rows: 6000
repeats: 1
batch_size: 512
compare_s: 0.0
