"""The exact posterior, as a weighted mixture of closed forms. docs/exact.md explains the method."""
