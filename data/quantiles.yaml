# A sweep: one run for each value, with their tables gathered. To compare checkpoints, sweep `weights` in the same way.
only: ["03"]
sweep:
  quantile: [0.002, 0.005, 0.02]
