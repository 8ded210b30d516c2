"""Simulation-based calibration, which needs no exact answer."""
