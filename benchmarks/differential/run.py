"""Compare random models with fixest and plm: `python benchmarks/differential/run.py [CASES [FIRST_SEED]]`.

Run install-peers.sh once first. Prints each disagreement that no known difference explains, and then exits with 1.
"""

import os
import sys
from collections import Counter
from pathlib import Path

os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")  # the tables are too small to gain from threads
sys.path.append(str(Path(__file__).parents[1]))

from answers import Peer, ask_emfdsl, differences
from cases import Case, draw_case
from differences import KNOWN, Dispute
from race import PEERS


def judge(case: Case, peer: Peer) -> tuple[str, list[str]]:
    """The verdict, with the known differences that it took, or else with the numbers that still differ."""
    ours = ask_emfdsl(case)
    dropped = [name for name in ("twin", "fixed") if f"coef {name}" not in ours.numbers]
    request = case.request | {"amend": [], "rows": ours.rows, "dropped": dropped}
    theirs, needed = peer.ask(request), []
    for known in KNOWN[case.peer]:
        if not differences(case, ours, theirs):
            break
        if known.applies(Dispute(case, ours, theirs)):
            request["amend"].append(known.amendment)
            before, theirs = theirs, peer.ask(request)
            needed += [f"{case.peer}: {known.name}"] * bool(differences(case, before, theirs))
    if theirs.refusal.startswith("feglm") and not ours.refusal:
        return "not compared", [theirs.refusal]
    if left := differences(case, ours, theirs):
        return "unexplained", left
    return "known" if needed else "both refuse" if ours.refusal else "equal", needed


def main(count: int = 2000, first: int = 0) -> bool:
    peer, verdicts, causes = Peer(PEERS / "r/bin/Rscript"), Counter(), Counter()
    for case in map(draw_case, range(first, first + count)):
        verdict, details = judge(case, peer)
        verdicts[case.peer, verdict] += 1
        if verdict == "unexplained":
            print(f"{case.seed} {case.peer} {case.spec}", *details[:4], f"({len(details)} in all)", sep="\n    ")
        else:
            causes.update(details)
    for (name, verdict), cases in sorted(verdicts.items()):
        print(f"{cases:6,}  {name}: {verdict}")
    for name, cases in causes.most_common():
        print(f"{cases:6,}  {name}")
    return all(verdict != "unexplained" for _, verdict in verdicts)


if __name__ == "__main__":
    sys.exit(not main(*map(int, sys.argv[1:])))
