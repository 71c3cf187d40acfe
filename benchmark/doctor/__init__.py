"""Checking the install, and how each model trains on it. It imports no slide library."""
