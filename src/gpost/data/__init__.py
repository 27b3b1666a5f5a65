"""Arrays and frames to checked float64 columns. The encoding is frozen at the fit and reused for new rows."""
