"""A stored model table, and what can be done with it: predict, score, export."""
