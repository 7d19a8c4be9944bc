"""Tables, plots and reports. They read results, and nothing else."""

from emfdsl.encoding import spell_out_on_standard_streams

# On import, as users also print our notes, errors and DataFrames, which pass through no method of ours.
spell_out_on_standard_streams()
