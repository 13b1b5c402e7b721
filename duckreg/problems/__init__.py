"""The least-squares problems that sums, or the rows of wide data, stand for."""
