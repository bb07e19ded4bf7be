"""`python -m muster`."""
