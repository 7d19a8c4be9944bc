"""Forecast unemployment in construction, and judge the forecasts on a year that the model has not seen."""

import numpy as np

import emfdsl as emf

jobless = emf.datasets.load("unemployment").query("industry == 'Construction'").set_index("month")

model = emf.fit("arima(log(unemployed) ~ 1, order=auto, seasonal=auto), where(year(month) < 2007)", jobless)
print(model)
print(model.candidates().head())

ahead = np.exp(model.forecast(12)[["fit", "lower", "upper"]]).join(jobless["unemployed"])
print(ahead.round())
print("Months within the interval:", ahead["unemployed"].between(ahead["lower"], ahead["upper"]).sum(), "of 12")

model.plot().save("forecast.png")
model.plot("acf").save("correlations.png")

# Okun's law with autocorrelated errors, and what a year without growth would bring.
macro = emf.datasets.load("macro")
okun = emf.fit("arima(unemployment ~ log(gdp), order=[1, 1, 0], drift)", macro)
print(okun)
print(okun.forecast(4, new={"gdp": [macro["gdp"].iloc[-1]] * 4}))
