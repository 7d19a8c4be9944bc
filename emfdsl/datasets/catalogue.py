"""What each example table holds, and where it came from."""

from collections.abc import Callable
from dataclasses import dataclass

import pandas as pd

from emfdsl.datasets import simulations


@dataclass(frozen=True)
class Dataset:
    """An example table. Unless it is simulated, its rows are in the CSV file of its name."""

    description: str
    columns: dict[str, str]
    credit: str
    panel: tuple[str, ...] = ()
    dates: tuple[str, ...] = ()
    simulate: Callable[[], pd.DataFrame] | None = None


CATALOGUE = {
    "engel": Dataset(
        description="The budgets of 235 Belgian working-class households: a cross-section with unequal variances.",
        columns={"income": "annual income, Belgian francs", "food": "annual spending on food, Belgian francs"},
        credit="Engel (1857), as used by Koenker and Bassett (1982). Public domain; from statsmodels' `engel`.",
    ),
    "funds": Dataset(
        description=simulations.FUNDS_DESCRIPTION,
        columns={
            "fund": "bonds, gold or stocks",
            "date": "the weekday",
            "ret": "the day's return",
            "price": "at the day's end, from 100",
        },
        credit="Simulated by emfdsl from a fixed seed. No number in it is market data.",
        panel=("fund", "date"),
        simulate=simulations.funds,
    ),
    "grunfeld": Dataset(
        description="Investment by ten large US firms, 1935-54: a balanced yearly panel.",
        columns={
            "firm": "the firm's name",
            "year": "1935 to 1954",
            "inv": "gross investment, in 1947 dollars",
            "value": "market value on 31 December, in 1947 dollars",
            "capital": "stock of plant and equipment, in 1947 dollars",
        },
        credit="Grunfeld's thesis, as recreated by Kleiber and Zeileis (2008), without its eleventh firm, "
        "American Steel. Public domain; from statsmodels' `grunfeld`.",
        panel=("firm", "year"),
    ),
    "issuers": Dataset(
        description=simulations.ISSUERS_DESCRIPTION,
        columns={
            "firm": "the firm's number",
            "year": "2011 to 2018",
            "size": "log assets",
            "profit": "percent of assets",
            "leverage": "debt, percent of assets",
            "payout": "dividends, percent of assets; often zero",
            "rating": "B, BB, BBB or A, in that order",
            "funding": "the year's main source: bonds, cash or equity",
            "patents": "those granted in the year",
            "big_auditor": "1 if a large firm audits it",
            "spread": "its loans' spread, percentage points",
            "debt_due": "1 if debt falls due in the year",
            "issues": "1 if it issues a bond",
            "bond_yield": "that bond's yield, percent",
        },
        credit="Simulated by emfdsl from a fixed seed. No number in it is real.",
        panel=("firm", "year"),
        simulate=simulations.issuers,
    ),
    "loans": Dataset(
        description=simulations.LOANS_DESCRIPTION,
        columns={
            "branch": "the bank's branch",
            "industry": "the firm's industry",
            "age": "its age in years when it applied",
            "score": "its credit score",
            "loan": "1 if it got a loan",
            "growth": "its sales growth in the next year, percent",
            "payroll": "its payroll, thousands",
            "grant": "the grant that it received, thousands",
            "investment": "its investment in the next year, thousands",
        },
        credit="Simulated by emfdsl from a fixed seed. No firm in it is real.",
        simulate=simulations.loans,
    ),
    "longley": Dataset(
        description="Nearly collinear US series, 1947-62: the classic test of a least-squares routine's accuracy.",
        columns={
            "year": "1947 to 1962",
            "employed": "total employment",
            "deflator": "GNP deflator",
            "gnp": "gross national product",
            "unemployed": "number of unemployed",
            "armed": "size of the armed forces",
            "population": "population",
        },
        credit="Longley (1967), in the units of NIST's Statistical Reference Datasets. "
        "Public domain; from statsmodels' `longley`.",
        panel=("year",),
    ),
    "macro": Dataset(
        description="The US economy from 1959Q1 to 2009Q3: a lone quarterly series.",
        columns={
            "quarter": "the quarter's last day",
            "gdp": "real gross domestic product, billions of 2005 dollars at an annual rate",
            "consumption": "real personal consumption, in the same units",
            "investment": "real gross private domestic investment, in the same units",
            "government": "real federal consumption and investment, in the same units",
            "income": "real disposable income, in the same units",
            "cpi": "consumer price index at the quarter's end, 1982-84 = 100",
            "m1": "M1 money stock at the quarter's end",
            "tbill": "three-month Treasury bill rate, percent",
            "unemployment": "unemployment rate, percent",
            "population": "population at the quarter's end, millions",
            "inflation": "400 times the change in log cpi; missing in the first quarter",
        },
        credit="Federal Reserve Bank of St. Louis (FRED) and US Bureau of Labor Statistics, as of December 2009, "
        "compiled by Skipper Seabold. Public domain; from statsmodels' `macrodata`.",
        panel=("quarter",),
        dates=("quarter",),
    ),
    "reforms": Dataset(
        description=simulations.REFORMS_DESCRIPTION,
        columns={
            "firm": "the firm's number",
            "year": "2005 to 2016",
            "state": "the firm's state",
            "law": "the year in which its state adopts the law; 0 if never",
            "covered": "1 once the law applies",
            "size": "log assets before the sample begins",
            "investment": "percent of assets",
            "rated": "1 while the firm has a credit rating",
            "spread": "its loans' spread, percentage points",
        },
        credit="Simulated by emfdsl from a fixed seed. No number in it is real.",
        panel=("firm", "year"),
        simulate=simulations.reforms,
    ),
    "stocks": Dataset(
        description=simulations.STOCKS_DESCRIPTION,
        columns={
            "permno": "the stock's number",
            "month": "the month's last day",
            "ret": "the stock's return in excess of rf",
            "mkt": "the market's excess return",
            "smb": "the size factor's return",
            "hml": "the value factor's return",
            "rf": "the risk-free return",
            "beta": "the stock's true market beta",
            "size": "market value at the month's end, millions",
            "bm": "book-to-market ratio at the month's end",
            "industry": "the stock's industry",
            "nyse": "whether it is listed on the NYSE, as larger stocks tend to be",
        },
        credit="Simulated by emfdsl from a fixed seed. No number in it is market data.",
        panel=("permno", "month"),
        simulate=simulations.stocks,
    ),
    "unemployment": Dataset(
        description="Unemployment in 14 US industries, January 2000 to February 2010: a balanced monthly panel.",
        columns={
            "industry": "eleven private industries, agriculture, government and the self-employed",
            "month": "the month's last day",
            "unemployed": "unemployed persons, thousands",
            "rate": "unemployment rate, percent",
        },
        credit="US Bureau of Labor Statistics, Current Population Survey. A US government work, in the public "
        "domain; from vega-datasets 3.3.1. BLS.gov cannot vouch for the data or analyses derived from these data "
        "after the data have been retrieved from BLS.gov.",
        panel=("industry", "month"),
        dates=("month",),
    ),
}
