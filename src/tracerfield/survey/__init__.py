"""What a survey makes of the tracers' maps. The line of sight is axis 0."""
