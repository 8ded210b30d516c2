"""What the lectures and the reports' figures need worked out."""
