"""What each table runs, and how those runs are planned and launched."""
