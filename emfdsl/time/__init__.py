"""Time: its spellings, the one kind of value that they become, and the clock. No other package knows a calendar."""
