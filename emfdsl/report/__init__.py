"""Tables, plots and reports. They read results, and nothing else."""
