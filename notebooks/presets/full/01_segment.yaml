rows: 4000000
repeats: 7
