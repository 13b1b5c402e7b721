"""The `regreg` namespaces of Polars frames and expressions."""
