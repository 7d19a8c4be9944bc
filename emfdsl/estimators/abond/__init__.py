"""Dynamic panels, by GMM."""
