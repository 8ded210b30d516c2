"""What a lecture declares, how it is run, and what the course needs worked out."""
