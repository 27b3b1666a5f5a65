"""A plain record of draws, and functions of it: prediction, summaries, cross-validation and storage."""
