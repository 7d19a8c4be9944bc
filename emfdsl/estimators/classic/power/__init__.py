"""The size, detectable effect and power of a two-arm experiment."""
