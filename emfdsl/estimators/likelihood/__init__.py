"""Models fitted by maximum likelihood. core.py does the work, and each other file states one likelihood."""
