"""The pass over the rows: sums that merge and can be saved, and further looks at kept rows."""
