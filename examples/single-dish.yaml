# Single-dish intensity mapping like MeerKAT's, over a spectroscopic survey of bright galaxies.
#     snakemake --cores 2 --configfile examples/single-dish.yaml
scenarios: [pk-gxhi-free, 2d-gxhi-free, 3d-g-free, 3d-hi-free, 3d-gxhi-free]

survey:
  redshift: 0.1  # where the box is taken to lie; the boxes themselves stay at z = 0
  redshift_space: true
  hi:
    dish: 13.5  # m
    radiometer: {temperature: 20, hours: 4000, area: 4000, dishes: 64}  # K, h, square degrees
    foreground_cut: 0.05  # h/Mpc
  galaxies:
    selection: 0.5
    redshift_error: 2.0e-4
