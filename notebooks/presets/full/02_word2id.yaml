rows: 4000000
repeats: 5
python_rows: 100000
shape_rows: 4000000
