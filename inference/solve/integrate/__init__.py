"""Rules that turn a log density into weighted nodes."""
