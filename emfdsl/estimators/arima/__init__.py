"""Regression with seasonal ARIMA errors, by exact maximum likelihood."""
