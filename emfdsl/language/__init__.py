"""Text to an immutable Spec, and back. Nothing here sees data."""
