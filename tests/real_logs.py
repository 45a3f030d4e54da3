"""What pandas finds in the public samples of Criteo's and Avazu's logs."""

CLICK_LOGS = {  # rows, clicks, distinct tokens
    "kaggle_33k.tsv": (33346, 7812, 108832),
    "kaggle_test_2k.tsv": (2000, None, 13051),
    "terabyte_day0_10k.tsv": (10000, 265, 31655),
    "avazu_10k.csv": (9999, 1706, 11198),
    "dialects/avazu_test.csv": (300, None, 949),
    "dialects/commas_no_header.csv": (300, 78, 2836),
    "dialects/tabs_named.csv": (300, 68, 3004),
    "dialects/id_column.csv": (300, 64, 2831),
    "dialects/id_no_header.csv": (300, 64, 2831),
    "dialects/floats.txt": (200, 49, 2266),
    "dialects/pandas_index.csv": (200, 49, 2266),
    "dialects/label_last.csv": (300, 73, 2914),
    "dialects/spark_quoted.csv": (300, 73, 3143),
    "dialects/spreadsheet_damaged.csv": (300, 63, 2828),
    "dialects/trailing_tabs_stripped.tsv": (100, 36, 1230),
    "dialects/terabyte_1k.gz": (1000, 21, 5527),
    "dialects/spark_folder": (300, 71, 3145),
    "dialects/terabyte_3k.parquet": (2999, 92, 14675),
}
