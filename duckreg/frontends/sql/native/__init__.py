"""The scalar functions as an in-process extension, which runs on DuckDB's own threads."""
