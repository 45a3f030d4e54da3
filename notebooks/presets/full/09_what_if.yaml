rows: 4000000
deep_rows: 400000
deep_columns: 10
