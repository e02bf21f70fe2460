"""The talk's study: galaxies in redshift space, and the velocity field behind them. The line of sight is axis 0."""
