"""Logit models for panels: conditional, random-intercept and population-averaged."""
