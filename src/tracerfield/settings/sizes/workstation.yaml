# Half the paper's resolution, in boxes of half its side.
targets: stand-in
spectra: {k_max: 60, nodes: 13}
target_boxes: {count: 320, side: 25, grid: 32, large: 20, transfer: 200}
inference_boxes: {side: 25, training: 4000, per_point: 1, fiducial_points: 200, prior_points: 500}
keep_cubes: 4000
seeds_per_job: 250
targets_per_job: 10
threads_per_job: 1
emulator: {width: 8, batch_size: 2, learning_rate: 4.0e-3, anneal: true, patience: 10, max_epochs: 20}
inference:
  pk: {k_bins: 9, patience: 60}
  2d: {batch_size: 64, patience: 30, max_epochs: 200}
  3d: {patience: 8, max_epochs: 25}
velocity:
  boxes: {count: 2000, side: 250, grid: 32, per_job: 250}
  gravity: {particles_per_voxel: 2}
  distances: {depth: 125}
  inference:
    spectra: {channels: [16, 32, 64], max_epochs: 30}
    fields: {channels: [8, 16, 32, 64], batch_size: 16, learning_rate: 2.0e-3, max_epochs: 20}
  flow: {width: 16, batch_size: 2, learning_rate: 2.0e-3, max_epochs: 3}
  sampling: {boxes: 30}
