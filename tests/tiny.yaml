# A study small enough for the tests. Its numbers mean nothing.
name: tiny
precision: float32  # whatever the processor
scenarios: [pk-gxhi-free, 2d-gxhi-free, 3d-hi-fixed]
spectra: {k_max: 15, nodes: 4}
stand_in: {refinement: 2}
target_boxes: {count: 6, side: 25, grid: 16, large: 1, transfer: 2, transfer_validation: 6}
inference_boxes: {side: 37.5, training: 24, per_point: 2, fiducial_points: 3, prior_points: 6}
keep_cubes: 12
seeds_per_job: 12
emulator: {width: 4, split: [4, 1, 1], max_epochs: 6, learning_rate: 0.004}
inference:
  pk: &small {hidden_features: 8, transforms: 2, max_epochs: 3, validation_fraction: 0.2, halvings: 0}
  2d: {<<: *small, channels: [8, 8]}
  3d: {<<: *small, channels: [8, 8]}
overrides:
  pk-gxhi-free: {k_bins: 4, trainings: 2}
  2d-gxhi-free: {halvings: 1}
velocity:
  boxes: {count: 24, side: 125, grid: 16, split: [6, 2, 2, 2], per_job: 12}
  gravity: {steps: 4}
  spectrum_nodes: 10
  distances: {depth: 60}
  inference:
    spectra: &brief {channels: [8, 8], hidden_features: [8], transforms: 2, max_epochs: 3}
    fields: *brief
  flow: {width: 4, max_epochs: 2}
  sampling: {samples: 4, boxes: 2}
