"""What did a law do to investment, when states adopted it in different years? The table is simulated."""

import emfdsl as emf

firms = emf.datasets.load("reforms")

# Large firms were covered more often, and were growing faster anyway, so each method allows for trends by size.
callaway = emf.fit("did(investment ~ cohort(law) + size, base=universal), cluster(state)", firms)
sun, two_way = (
    emf.fit(f"did(investment ~ cohort(law) + size:year, method={method}), cluster(state)", firms)
    for method in ("sunab", "twfe")
)
print(emf.table(callaway, sun, two_way, keep="ATT"))
print(*two_way.notes)

print(callaway.aggregate("event"))
emf.plot(callaway, sun, two_way, title="Investment around the law").save("staggered_laws.png")

# Ratings come and go, so firms that switch are compared with those that do not.
print(emf.fit("did(spread ~ rated, method=dcdh, placebos=2)", firms).aggregate("group"))
