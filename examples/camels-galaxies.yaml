# Real IllustrisTNG galaxies, over the whole CAMELS prior (docs/camels.md). Name the data on the command line:
#   snakemake --cores 2 --configfile examples/camels-galaxies.yaml --config target_catalogs=FILE camels_table=FILE
# or, for CAMELS' own group catalogues, with --config camels=DIRECTORY.
name: camels-galaxies
size: workstation
tracers: [galaxies]
scenarios: [pk-g-free, 2d-g-free, 3d-g-free]

prior:
  omega_m: [0.1, 0.5]
  sigma_8: [0.6, 1.0]
  a_sn1: {range: [0.25, 4], scale: log}
  a_agn1: {range: [0.25, 4], scale: log}
  a_sn2: {range: [0.5, 2], scale: log}
  a_agn2: {range: [0.5, 2], scale: log}

# LH_0 to LH_599 train, LH_600 to LH_699 choose the epochs and recalibrate, and LH_700 to LH_799 test.
target_boxes: {count: 800, large: 0, transfer: 0}
emulator: {split: [600, 100, 100], consecutive: true, max_epochs: 8, patience: 8}
inference:
  3d: {count_statistics: true, members: 8, components: 2, compressed: 16, weight_decay: 0.2, input_noise: 0.05}
targets_per_job: 100
seeds_per_job: 500
