"""What is asked for: suites, run configurations and their identity."""
