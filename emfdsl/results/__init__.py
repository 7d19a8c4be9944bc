"""The one Result, and what follows estimation."""
