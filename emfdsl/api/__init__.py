"""The public calls: parse, check, compile, fit."""
