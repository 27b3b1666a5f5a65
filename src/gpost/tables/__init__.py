"""Reading and writing tables: CSV, TSV, Parquet and xlsx."""
