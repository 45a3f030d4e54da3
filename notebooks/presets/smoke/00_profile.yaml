rows: 40000
twin_rows: 500
