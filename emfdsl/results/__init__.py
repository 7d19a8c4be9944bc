"""The Result that users hold: its methods, its summary and its stored form."""
