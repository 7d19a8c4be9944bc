"""The release, below everything that prints or stores it."""

__version__ = "0.1.0"
