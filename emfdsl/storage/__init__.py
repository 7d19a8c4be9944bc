"""Opening stored results: `save`'s files, pickles, and what release 0.1.0 stored."""
