rows: 6000
repeats: 1
cutting_seconds: 0.0
random_splits: 3
