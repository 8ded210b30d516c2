"""Results as figures, pages, terminal tables and JSON. Nothing here computes a statistic."""
