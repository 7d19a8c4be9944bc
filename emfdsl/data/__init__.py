"""Files and tables in; the panel's clock."""
