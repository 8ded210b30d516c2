"""Exact posteriors, fits and grades. Everything here returns plain results and draws nothing."""
