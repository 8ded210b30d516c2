"""Integration of a log density over a few unconstrained coordinates. Nothing here knows about models."""
