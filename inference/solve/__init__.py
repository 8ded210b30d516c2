"""How an answer is found: plan, blocks, integrators and the witness."""
