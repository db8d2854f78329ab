"""Where tasks, their examples and their versions are kept: SQLite or PostgreSQL."""
