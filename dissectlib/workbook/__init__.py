"""Running the notebooks: presets, parameters, sweeps, and the pages that index a run."""
