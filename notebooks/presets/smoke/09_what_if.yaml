rows: 6000
most_columns: 4
twin_rows: 500
deep_rows: 0
