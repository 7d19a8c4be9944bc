"""What a user of Stata types is answered with the way to say it here."""

import pytest

from emfdsl import SpecError
from emfdsl.cli.shell.interpreter import execute
from emfdsl.cli.shell.session import Session


@pytest.mark.parametrize(
    ("line", "mend"),
    [
        ("reg inv value capital", "`inv ~ value + capital`"),
        ("reg inv value if year > 1940", "`inv ~ value`. Options follow"),
        ("reghdfe inv value, absorb(firm)", "`inv ~ value | EFFECTS`"),
        ("xtreg inv value, fe", "`fe(inv ~ value)`"),
        ("logit big value", "`logit(big ~ value)`"),
        ("drop if inv > 100", "where("),
        ("eststo m1: reg inv value", "`m1 = y ~ x`"),
        ("inv ~ value, cluster(firm) where(year > 1940)", "Put `,` before `where`"),
    ],
)
def test_habit(line, mend):
    session = Session()
    execute(session, "use grunfeld")
    with pytest.raises(SpecError) as caught:
        execute(session, line)
    assert mend in str(caught.value)


def test_a_column_may_have_the_name_of_a_stata_command():
    session = Session()
    for line in ("use grunfeld", "generate drop = inv"):
        execute(session, line)
    assert execute(session, "drop ~ value").nobs == 200


def test_a_comma_may_follow_a_verb():
    session = Session()
    for line in ("use grunfeld", "inv ~ value*capital"):
        execute(session, line)
    assert execute(session, "margins, by(firm)").coef().equals(execute(session, "margins by=firm").coef())


def test_help_gives_each_meaning_of_an_option():
    page = execute(Session(), "help n")
    assert "An option of: power\n" in page
    assert page.endswith("An option of: sorts")
