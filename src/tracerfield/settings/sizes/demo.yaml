# Every stage in about ten minutes on two cores: coarser runs, narrower networks and short trainings.
targets: stand-in
spectra: {k_max: 45, nodes: 7}
gravity: {particles_per_voxel: 1}
stand_in: {refinement: 3}
target_boxes: {count: 40, side: 25, grid: 32, large: 0, transfer: 60}
inference_boxes: {side: 25, training: 800, per_point: 1, fiducial_points: 50, prior_points: 120}
keep_cubes: 800
seeds_per_job: 400
targets_per_job: 20
threads_per_job: 1
emulator: {width: 8, split: [28, 6, 6], batch_size: 2, learning_rate: 4.0e-3, anneal: true, patience: 10, max_epochs: 20}
inference:
  pk: {k_bins: 9, hidden_features: 64, batch_size: 64, patience: 20, max_epochs: 150}
  2d: {hidden_features: 64, batch_size: 32, patience: 10, max_epochs: 40}
  3d: {hidden_features: 64, channels: [8, 16], learning_rate: 2.0e-3, anneal: true, patience: 10, max_epochs: 20}
velocity:
  boxes: {count: 400, side: 250, grid: 32, per_job: 200}
  gravity: {particles_per_voxel: 2}
  spectrum_nodes: 32
  distances: {depth: 125}
  inference:
    spectra: {channels: [16, 32], hidden_features: [64, 64], max_epochs: 30}
    fields: {channels: [8, 16, 32], hidden_features: [64, 64], batch_size: 16, learning_rate: 2.0e-3, max_epochs: 15}
  flow: {width: 8, batch_size: 2, learning_rate: 2.0e-3, max_epochs: 4}
  sampling: {steps: 4, samples: 8, boxes: 12}
