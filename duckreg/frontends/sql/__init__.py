"""Table functions for DuckDB: macros whose plans call scalar functions, native or in Python."""
