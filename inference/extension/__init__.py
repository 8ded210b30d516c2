"""The extended model, which has new rows and labels after the old, and its witness."""
