"""What a term is, and the formulas that write terms down. The scan and every predictor share it."""
