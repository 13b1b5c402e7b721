"""The statistics: from problems, through the solvers, to result tables."""
