# Any key of docs/settings-reference.md can be set here, or with `snakemake --config key=value`.

size: demo  # demo (about ten minutes on two cores), workstation, or full (the paper's scale)
recipe: default  # default, paper, or baseline (the default's maps with the paper's networks)

# The folder under results/. By default it is named after the size and recipe.
# name: my-study

# One tracer alone.
# tracers: [galaxies]

# By default the paper's 14, named <pk|2d|3d>-<g|hi|gxhi>-<fixed|free>.
# scenarios: [pk-gxhi-free, 3d-gxhi-free]

# Settings for one scenario alone.
# overrides:
#   3d-gxhi-free: {learning_rate: 3.0e-4}

# The emulators learn from CAMELS, in a directory or at a mirror's URL (docs/camels.md)...
# camels: /data/CAMELS

# ...or from tables of galaxies, with a camels_table (examples/camels-galaxies.yaml)...
# target_catalogs: galaxies.parquet

# ...or else from a stand-in for hydrodynamic simulations. Size `full` needs one of these lines.
# targets: stand-in

# The boxes' redshift, from 0 to 5.
# redshift: 0.47

# Beam, noise, selection and more (docs/surveys.md). examples/single-dish.yaml has a whole survey.
# survey:
#   redshift_space: true
#   hi: {beam: 2.4, noise: 0.3, foreground_cut: 0.05}  # Mpc/h, mK in a voxel, h/Mpc
#   galaxies: {selection: 0.5, redshift_error: 2.0e-4}

# `snakemake velocity` has settings of its own (docs/velocities.md).
# velocity:
#   density: 3.0e-4

# Gives the stand-in the parameters and phases of real CAMELS boxes.
# camels_table: CosmoAstroSeed_IllustrisTNG_L25n256_LH.txt
