"""Binary and count outcomes."""
