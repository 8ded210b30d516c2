"""Seeded random models, with an oracle in NumPy and SciPy that shares no code with answerkey."""
