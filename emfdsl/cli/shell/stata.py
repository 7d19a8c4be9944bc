"""Stata's commands, answered with the line that does the same here, or with the news that there is none."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from emfdsl.errors import SpecError, listed
from emfdsl.estimators import estimator_for
from emfdsl.language.spec import parse
from emfdsl.language.statements import Clauses, option_in, words

# `{}` is the formula. An option named in capitals takes its value from Stata's option of that name.
_MODELS = {
    "reg regr regre regres regress ivregress ivreg ivreg2 ivreghdfe reghdfe areg": "{}",
    "xtreg xtivreg xtivreg2": "re({})",
    "xtscc": "{}, dk(LAG)",
    "newey": "{}, nw(LAG)",
    "xtfmb": "fm({}), nw(LAG)",
    "logit logistic": "logit({})",
    "probit": "probit({})",
    "poisson ppmlhdfe ppml": "poisson({})",
    "xtlogit": "xtlogit({}, model=re)",
    "clogit": "xtlogit({}, model=fe)",
    "rdrobust": "rd({}, cutoff=C)",
    "anova oneway": "anova({}, type=3)",
    "binscatter binsreg": "binscatter({})",
    "arima": "arima({}, order=[ARIMA])",
    "qreg qreg2 sqreg bsqreg": "qreg({}, q=[QUANTILES])",
    "tobit": "tobit({}, lower=LL, upper=UL)",
    "ologit": "ologit({})",
    "oprobit": "oprobit({})",
    "mlogit": "mlogit({}, base=BASEOUTCOME)",
    "nbreg": "negbin({})",
}
_ADVICE = {
    "egen bysort bys by": "Write `generate z = mean(x, by=g)`, or for a model in each group `y ~ x, by(g)`.",
    "statsby": "Write `y ~ x, by(g)`, or `collapse beta = coef(y ~ x, x), by(g)`.",
    "rangestat asrol rolling tssmooth": "Write `generate z = mean(x, window=-12:-1)`.",
    "asreg": "Write `generate beta = coef(ret ~ mkt, mkt, window=60)`; for `fmb`, `fm(ret ~ beta)`.",
    "xtile astile fastxtile": "Write `generate q = ntile(x, 5, by=month)`.",
    "duplicates isid": "Write `distinct`, or `distinct firm year, prefer(filed)`.",
    "preserve restore tempfile": "Write `name NAME` to keep the data as it stands, and `use NAME` to return to it.",
    "count tabstat xtsum centile codebook": "Write `summarize x if CONDITION`, or `tabulate g`.",
    "pwcorr spearman": "Write `correlate x y, method(both)`, which uses the rows that have every value.",
    "winsor winsor2": "Write `generate z = winsor(x, 0.01, by=month)`.",
    "sort gsort order": "The order of the rows never matters: lags follow `panel firm, year`.",
    "tsfill": "Gaps need no rows: lags and windows follow the calendar.",
    "encode decode destring tostring": "Text is categorical as it stands, and numbers and dates are read as such.",
    "recode": "Write `replace x = 1 if CONDITION`.",
    "expand": "Write the model with `frequencies(n)`.",
    "merge joinby rangejoin": "Write `join FILE, on(KEYS)`.",
    "import insheet sysuse webuse": "Write `use FILE`, whatever the file's format.",
    "outsheet": "Write `export FILE`.",
    "global local": "Write `define controls = a + b`, and use it as `@controls`.",
    "foreach forvalues": "One spec holds many models: `c(y1, y2) ~ sw(a, b), by(g)`.",
    "eststo estimates est": "Name a model as you fit it: `m1 = y ~ x`.",
    "outreg2 estout etable": "Write `table m1 m2 > table.tex`.",
    "marginsplot": "Write `m2 = m1.margins`, and then `plot m2`.",
    "scatter twoway graph kdensity": "Write `binscatter(y ~ x)` and then `plot`; or `lines y`, or `histogram y`.",
    "lincom nlcom": "Write `estimate a + b`.",
    "testparm testnl": "Write `test a = 0, b = 0`.",
    "suest": "Write `compare m1 m2`.",
    "pwcompare contrast": "Write `pairwise g`, or `contrasts g`.",
    "boottest": "Write `with_errors wild(firm)`.",
    "bootstrap jackknife": "Add `bootstrap(firm, reps=999)` or `jackknife(firm)` to the spec.",
    "summclust": "Write `with_errors jackknife(firm)`.",
    "acreg ols_spatial_HAC": "Write `y ~ x, conley(lat, lon, km=100)`.",
    "estat hettest ovtest imtest xttest0": "Write `diagnostics`, or see `help verbs`.",
    "arch": "Write `garch(ret ~ 1, order=[1, 1])`; `kind=gjr` or `kind=egarch` makes it asymmetric.",
    "var varsoc varbasic": "Write `var(c(y1, y2) ~ 1, lags=2)`, or `lags=auto` and then `candidates`.",
    "vargranger varstable fcast": "After a `var`, write `granger y1`, `roots` or `forecast 8`.",
    "dfuller pperron kpss": "Write `unitroot(y ~ 1, test=adf, lags=4)`; the other tests are `pp` and `kpss`.",
    "vecrank egranger": "Write `coint(c(y1, y2) ~ 1, lags=2)`, or for Engle and Granger's test `coint(y ~ x)`.",
    "sureg": "Write `sur(y1 ~ x, y2 ~ z)`.",
    "ttest": "Write `ttest(y ~ g, equal=true)`; for `unequal`, leave `equal` out.",
    "power": "Write `power(effect=0.5, power=0.8)`.",
    "csdid didregress xtdidregress hdidregress xthdidregress": "Write `did(y ~ cohort(first_treated) + x)`.",
    "eventstudyinteract": "Write `did(y ~ cohort(first_treated), method=sunab)`.",
    "did_multiplegt did_multiplegt_old did_multiplegt_dyn": "Write `did(y ~ treated, method=dcdh)`.",
    "did_imputation": "Write `did(y ~ cohort(first_treated), method=imputation)`.",
    "heckman": "Write `heckman(y ~ x, chosen ~ x + z, method=ml)`.",
    "xtabond xtabond2 xtdpdsys xtdpd": "Write `abond(y ~ lag(y) + x | year, gmm=lag(y, 2:inf))`, and `system=true`.",
    "teffects psmatch2 ebalance kmatch": "Write `match(y ~ treated + x, method=entropy)`; or `ipw`, or `nearest`.",
    "estudy eventstudy eventstudy2": "Write `event(ret ~ mkt, events=deals, on=[permno, announced])`.",
}
_LACKING = """
    stcox streg stset sts mixed xtmixed melogit meprobit meglm sem gsem synth synth_runner sdid lasso elasticnet
    xtprobit xttobit xtpoisson xtnbreg xtgls xtgee xtpcse xthtaylor ivprobit ivtobit biprobit heckprobit mprobit
    nlogit cloglog fracreg betareg glm truncreg intreg zip zinb rreg prais nl reg3 svar vec mgarch sspace
    pca factor cluster mi svy svyset ranksum signrank kwallis lowess lpoly npregress bayes mata matrix program
"""
_ERRORS = ("cluster", "robust", "bootstrap", "jackknife")
_PREFIX = re.compile(r"(?:(?:qui(?:etly)?|cap(?:ture)?|noi(?:sily)?|xi)\b:?\s*)+")
_WEIGHT = re.compile(r"\[\s*([afpi]?)w(?:eights?)?\s*=\s*([^]]+)]")
_TIME_OPERATOR = re.compile(r"([LFD])(?:(\d+)|\((\d+)/(\d+)\))?\.(.+)", re.IGNORECASE)
_CONDITION_SIGNS = {r"\s*&\s*": " and ", r"\s*\|\s*": " or ", "~=": "!=", r"[!~](?!=)": "not "}
_CONDITION_SIGNS |= {
    r"inlist\((\w+),\s*([^()]*)\)": r"\1 in [\2]",
    r"inrange\((\w+),([^,]+),([^()]+)\)": r"\2 <= \1 <=\3",
}
_CONDITION_SIGNS |= {r"(\w+)\s*(?:!=|<)\s*\.(?!\d)": r"not missing(\1)", r"(\w+)\s*[=>]=\s*\.(?!\d)": r"missing(\1)"}
_VARIABLE = re.compile(r"(?:[LFD](?:\d+|\(\d+/\d+\))?\.|c\.|i(?:b\d+)?\.)*[$]?[^\W\d][\w*]*", re.IGNORECASE)
_IDIOMS = {
    r"margins\s*,\s*dydx\((?:\*|_all)\)": "Write `margins`.",
    r"margins\s*,\s*dydx\(([\w ]+)\)": r"Write `margins \1`.",
    r"(?:esttab|table)((?: \w+)*) using (\S+?),?(?: |$)": r"Write `table\1 > \2`.",
    r"(?:test|estimate) .*_b\[(\w+)]": r"Write `\1` for `_b[\1]`.",
    r"(hausman \w+ \w+)\s*,\s*sigmamore": r"Write `\1`, which already takes one variance for both.",
    r"(predict \w+)\s*,\s*xb": r"Write `\1, scale(link)`.",
    r"(?:gen\w*|replace) .*?(\w+)\[_n\s*-\s*(\d+)]": r"Write `lag(\1, \2)`, which follows the calendar.",
    r"(?:gen\w*|replace) \w+\s*=\s*\.(?:\s|$)": "A missing value is `NA`.",
}
_ONLY_PRINTING = ("nolog", "noheader", "first", "or", "irr", "force", "notable", "beta")


def is_stata_model(line: str) -> bool:
    """Its `#` starts no comment, and a last `*` or `or` no further line."""
    command, rest = _command_and_rest(line)
    return bool(_entry_for(command, _MODELS) and re.match(r"[\w$]", rest) and not re.search("~(?!=)", rest))


def _command_and_rest(line: str) -> list[str]:
    line = line.strip()
    return re.split(r"[\s,:]+|$", line[prefix.end() :] if (prefix := _PREFIX.match(line)) else line, maxsplit=1)


def refuse_stata_idioms(line: str) -> None:
    """In commands that the shell shares with Stata."""
    for pattern, hint in _IDIOMS.items():
        if found := re.match(pattern, line):
            raise SpecError("That is how Stata writes it.", hint=found.expand(hint))


def refuse_stata(line: str, entity: str) -> None:
    """Raise, with the way to say it here, if the line is one of Stata's. `entity` is the panel's."""
    command, rest = _command_and_rest(line)
    if stored := re.fullmatch(r"(\w*)\s*:\s*(.+)", rest if rest[:1].isalnum() and ":" in rest else f":{rest}"):
        name, (inner, _, inner_rest) = stored[1], stored[2].partition(" ")
        if command in ("eststo", "by", "bys", "bysort") and _entry_for(inner, _MODELS):
            is_stored = command == "eststo"
            _offer_spec(
                inner,
                inner_rest,
                entity,
                f"{name} = " if is_stored and name else "",
                [] if is_stored else [f"by({name})"],
            )
    if hint := _entry_for(command, _ADVICE):
        raise SpecError(f"`{command}` is no command here.", hint=hint.replace("Write", "Write something like", 1))
    if command in _LACKING.split():
        raise SpecError(f"There is nothing here for Stata's `{command}`.", hint="`help estimators` lists the models.")
    if is_stata_model(line):
        _offer_spec(command, rest, entity, "", [])


def _entry_for(command: str, entries: dict[str, str]) -> str:
    return next((text for commands, text in entries.items() if command in commands.split()), "")


def _offer_spec(command: str, rest: str, entity: str, name: str, options: list[str]) -> None:
    model = _Model(_entry_for(command, _MODELS), options)
    spec = model.read(command, rest, entity)
    hint = f"Write `{name}{spec}`."
    if _takes_conventions(spec):
        hint += f" For Stata's own numbers, add `, conventions(stata{', small' if model.is_small else ''})`."
    if model.untranslated:
        hint += f" That leaves out {listed(f'`{each}`' for each in model.untranslated)}: see `help options`."
    raise SpecError("A model is typed as a spec.", hint=hint)


def _takes_conventions(text: str) -> bool:
    try:
        estimator_for(spec := parse(f"{text}, conventions(stata)", {})).settings(spec)
    except SpecError:
        return False
    return True


@dataclass
class _Model:
    template: str
    options: list[str]
    effects: list[str] = field(default_factory=list)
    has_constant: bool = True
    is_small: bool = False
    untranslated: list[str] = field(default_factory=list)

    def read(self, command: str, text: str, entity: str) -> str:
        if rows := re.search(r"\sin\s+[\w-]+/[\w-]+", text):
            text = text.replace(rows[0], "")
            self.untranslated.append(rows[0].strip())
        if weight := _WEIGHT.search(text):
            text = text.replace(weight[0], " ")
            self.options.append(f"{'frequencies' if weight[1] == 'f' else 'weights'}({weight[2].strip()})")
        variables, condition, options = Clauses.of(text)
        items = words(variables)
        if command == "ivregress" and items:
            self.template = {"liml": "liml({})", "gmm": "gmm({})"}.get(items.pop(0), self.template)
        for word in words(" ".join(options)):
            option = option_in(word)
            name, values = (option.name, words(option.value.replace(",", " "))) if option else (word, [])
            if name == "vce" and values and values[0] in ("bootstrap", "boot", "jackknife", "jack"):
                self._read_resampling(values, entity if command.startswith("xt") else "")
            else:
                self._read_option(word, name, values)
        if command == "arima" and self.has_constant and re.search(r"order=\[\d+, 1,", self.template):
            self.template = self.template.replace("])", "], drift)")
        if weight and weight[1] == "p" and not any(each.startswith(_ERRORS) for each in self.options):
            self.options.append("robust")
        if condition:
            self.options.append(f"where({_condition(condition)})")
        template = re.sub(r"\(LAG\)|, \w+=\[?[A-Z]+\b]?", "", self.template.replace("), nw(LAG)", ")"))
        is_categorical = command in ("anova", "oneway")
        return ", ".join([template.format(self._formula(items, is_categorical)), *dict.fromkeys(self.options)])

    def _formula(self, items: list[str], is_categorical: bool) -> str:
        outcome, *others = items or ["y"]
        instrumented = [item[1:-1].partition("=") for item in others if item.startswith("(") and "=" in item]
        terms = [item for item in others if not (item.startswith("(") and "=" in item)]
        unread = [item for item in terms if not all(map(_VARIABLE.fullmatch, re.split("##?", item)))]
        terms, self.untranslated = [item for item in terms if item not in unread], unread + self.untranslated
        parts = [_terms(terms, is_categorical) if self.has_constant else f"0 + {_terms(terms)}"]
        parts += [" + ".join(map(_effect, self.effects))] if self.effects else []
        parts += [f"{_terms(words(left))} ~ {_terms(words(right))}" for left, _, right in instrumented]
        return f"{_variable(outcome)} ~ {' | '.join(parts)}"

    def _read_resampling(self, values: list[str], entity: str) -> None:
        method, *others = values
        given = {option.name: option.value for option in map(option_in, others) if option}
        arguments = [given.get("cluster", entity), *(f"{x}={given[x]}" for x in ("reps", "seed") if x in given)]
        self.untranslated += [name for name in given if name not in ("cluster", "reps", "seed", "mse", "nodots")]
        name = "bootstrap" if method.startswith("b") else "jackknife"
        self.options.append(f"{name}({', '.join(filter(None, arguments))})".removesuffix("()"))

    def _read_option(self, word: str, name: str, values: list[str]) -> None:
        if name == "vce" and values:
            name, *values = values
        slots = [
            slot for slot in re.findall("[A-Z]+", self.template) if slot.lower().startswith(name.removesuffix("s"))
        ]
        if slots and values:
            if slots[0] == "QUANTILES":  # which Stata takes in percent too
                values = [f"{float(x) / 100:g}" if x.isdecimal() else x for x in values]
            self.template = self.template.replace(slots[0], ", ".join(values), 1)
        elif name in {"re": ("fe", "be", "re", "fd"), "xtlogit": ("fe", "re", "pa")}.get(
            self.template.partition("(")[0], ()
        ):
            self.template = self.template.replace("re(", f"{name}(").replace("=re", f"={name}")
        elif name == "fe" and "dk" in self.template:
            self.template = self.template.replace("{}", "fe({})")
        elif "absorb".startswith(name) and values:
            self.effects += values
        elif "cluster".startswith(name) and len(name) > 1 and values:
            self.options.append(f"cluster({', '.join(values).replace('#', '^')})")
        elif not values and ("robust".startswith(name) or name in ("hc2", "hc3")):
            self.options.append(f"robust({name})" if name.startswith("hc") else "robust")
        elif "noconstant".startswith(name) and len(name) > 2:
            self.has_constant = False
        elif name in ("exposure", "offset") and values:
            self.options.append(f"offset({f'log({values[0]})' if name == 'exposure' else values[0]})")
        elif name == "level" and values and values[0].isdecimal():
            self.options.append(f"level(0.{values[0]})")
        elif name == "keepsingletons":
            self.options.append("singletons(keep)")
        elif name == "small":
            self.is_small = True
        elif name not in _ONLY_PRINTING:
            self.untranslated.append(word)


def _terms(items: list[str], is_categorical: bool = False) -> str:
    return " + ".join("".join(_crossed(item, is_categorical)) for item in items) or "1"


def _crossed(item: str, is_categorical: bool) -> Iterator[str]:
    """In an interaction, a variable with no prefix is a factor."""
    parts = re.split("(##?)", item)
    if len(parts) == 3 and parts[0] == parts[2] and item.startswith("c."):
        x = _variable(parts[0])
        yield f"{x} + I({x}^2)" if parts[1] == "##" else f"I({x}^2)"
        return
    for part in parts:
        is_factor = (is_categorical or len(parts) > 1) and "." not in part
        yield {"#": ":", "##": "*"}.get(part) or _variable(f"i.{part}" if is_factor else part)


def _variable(text: str) -> str:
    if factor := re.fullmatch(r"i(?:b(\d+))?\.(.+)", text):
        return f"C({_variable(factor[2])}{f', ref={factor[1]}' if factor[1] else ''})"
    if shift := _TIME_OPERATOR.fullmatch(text):
        function, inner = {"L": "lag", "F": "lead", "D": "diff"}[shift[1].upper()], _variable(shift[5])
        if function == "diff":  # D2 is the difference of the difference
            return "diff(" * int(shift[2] or 1) + inner + ")" * int(shift[2] or 1)
        periods = shift[2] or (shift[3] and f"{shift[3]}:{shift[4]}")
        return f"{function}({inner}, {periods})" if periods else f"{function}({inner})"
    if text.startswith("c."):
        return _variable(text[2:])
    return f'cols("{text}")' if "*" in text else text.replace("$", "@")


def _effect(text: str) -> str:
    groups, cross, slope = re.split(r"(##?)c\.|$", text.replace("i.", ""), maxsplit=1)
    groups = groups.replace("#", "^")
    return f"{groups}[{slope}]" if cross == "##" else f"{groups}[[{slope}]]" if cross else groups


def _condition(text: str) -> str:
    for pattern, replacement in _CONDITION_SIGNS.items():
        text = re.sub(pattern, replacement, text)
    return " ".join(re.sub(r"\b[LFD]\d*\.[^\W\d]\w*", lambda found: _variable(found[0]), text).split())
