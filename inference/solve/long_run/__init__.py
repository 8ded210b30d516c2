"""The lowest rung: long runs of MCMC, held to a strict standard."""
