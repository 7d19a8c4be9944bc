"""How many parameters a model has, where some levels of its absorbed effects are redundant."""

from collections.abc import Sequence
from typing import Protocol, cast

import numpy as np

from emfdsl.compiler.sample import Groups
from emfdsl.errors import EstimationError
from emfdsl.language.conventions import Counting
from emfdsl.numerics.absorb import Absorbed, Absorber
from emfdsl.numerics.by_group import orthogonal_directions
from emfdsl.numerics.codes import Codes
from emfdsl.numerics.jit import UNWEIGHTED

_MOST_RANKED = 4000  # levels beside the largest effect's, whose rank takes a dense matrix


class AnyAbsorbed(Protocol):
    """As much of an absorbed effect as counts its parameters."""

    @property
    def codes(self) -> Groups: ...

    @property
    def has_intercept(self) -> bool: ...

    @property
    def parameters(self) -> int: ...


def count_parameters(
    coefficients: int,
    absorbed: Sequence[AnyAbsorbed],
    clusters: Sequence[Groups] = (),
    counting: Counting = "one constant",
) -> int:
    """K, with the effects in their written order. Intercepts that are nested in a cluster are free, but for one.

    By fixest's rule the others share "one constant", and by reghdfe's one in each of their "connected sets". By
    xtreg's only the first effect, the "entity", may be free, and the others count as their dummies would.
    """
    with_intercept = [effect.codes for effect in absorbed if effect.has_intercept]
    counted = [codes for codes in with_intercept if not any(map(codes.is_nested_in, clusters))]
    if counting == "one constant" or not absorbed:
        slopes = sum(effect.parameters for effect in absorbed) - sum(codes.count for codes in with_intercept)
        return coefficients + slopes + bool(with_intercept) + sum(codes.count - 1 for codes in counted)
    effects = cast(Sequence[Absorbed], absorbed)  # Stata's rules are followed only in memory
    if counting == "connected sets":
        slopes = sum(map(_identified, effects)) - sum(codes.count for codes in with_intercept)
        return coefficients + slopes + max(_unshared(cast(list[Codes], counted)), bool(with_intercept))
    if clusters and with_intercept[0] in counted:
        hint = "It takes the first effect for the entity. Write the effects after a bar instead, which is `reghdfe`."
        raise EstimationError("Stata's `xtreg` needs each entity to lie within one cluster.", hint=hint)
    return coefficients + rank_of(effects) - (with_intercept[0].count - 1 if clusters else 0)


def rank_of(effects: Sequence[Absorbed]) -> int:
    """The number of their intercepts and slopes that the others do not imply. The largest's rows lie together."""
    main, *rest = by_size = sorted(effects, key=lambda effect: effect.parameters, reverse=True)
    is_plain_pair = len(rest) == 1 and all(
        each.parameters == each.codes.count and each.has_intercept for each in effects
    )
    if rest and not is_plain_pair and sum(each.parameters for each in rest) <= _MOST_RANKED:
        starts = main.codes.run_starts()
        assert starts is not None
        return _identified(main) + len(Absorber(by_size, starts, UNWEIGHTED).solver.inverse_root())
    # Exact for one effect, and for two without slopes. Otherwise it misses what only several together imply.
    groups = [each.codes for each in by_size if each.has_intercept]
    return sum(map(_identified, effects)) - sum(codes.count for codes in groups) + _unshared(groups)


def _unshared(groups: Sequence[Codes]) -> int:
    """Their levels, less a constant for each set of a later one's that is cut off from the rest of an earlier one."""
    shared = (max(_connected_sets(earlier, own) for earlier in groups[:j]) for j, own in enumerate(groups) if j)
    return sum(codes.count for codes in groups) - sum(shared)


def _identified(effect: Absorbed) -> int:
    """A group in which a variable is constant has no slope on it."""
    return sum(int(np.count_nonzero(each.squares)) for each in orthogonal_directions(*effect, UNWEIGHTED))


def _connected_sets(first: Codes, second: Codes) -> int:
    from scipy.sparse import coo_array, csgraph

    size = first.count + second.count
    links = coo_array((np.ones(len(first.values), bool), (first.values, first.count + second.values)), (size, size))
    return int(csgraph.connected_components(links, directed=False)[0])
