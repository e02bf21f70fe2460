# The method of the paper. Every other recipe, and every size, is laid over this file.
# "ours" marks a value that the paper leaves open.
seed: 1
engine: auto
precision: auto  # ours
cubes: auto  # ours
scenarios:
  - pk-g-fixed
  - pk-g-free
  - pk-hi-fixed
  - pk-hi-free
  - pk-gxhi-fixed
  - pk-gxhi-free
  - 2d-gxhi-fixed
  - 2d-gxhi-free
  - 3d-g-fixed
  - 3d-g-free
  - 3d-hi-fixed
  - 3d-hi-free
  - 3d-gxhi-fixed
  - 3d-gxhi-free

prior:
  omega_m: [0.2, 0.4]
  sigma_8: [0.7, 0.9]
  a_sn1: [0.7, 1.5]
  a_agn1: [0.7, 1.5]
  a_sn2: [0.5, 2.0]
  a_agn2: [0.5, 2.0]
fiducial: {omega_m: 0.315, sigma_8: 0.811}

gravity:
  particles_per_voxel: 2
  steps: 10
  a_start: 0.1
  store_velocity: true  # ours
inference_boxes:
  per_point: 10
stand_in:
  refinement: 2  # ours
maps:
  smoothing: 0.2
  galaxy_floor: 1.0e-4
  min_stellar_mass: 2.0e+8  # ours; only the joint emulator's galaxies are cut there

target_boxes:
  transfer_validation: 0  # ours

emulator:
  kind: separate
  conditions: [omega_m, sigma_8, a_sn1, a_agn1, a_sn2, a_agn2]
  width: 16
  quantiles:
    galaxies: [0.45, 0.60, 0.80]
    hi: [0.45, 0.60, 0.75]
  symmetries: 24
  shifts: false
  split: [381, 127, 242]
  # All below are ours.
  floors: {density: 1.0e-2, galaxies: 1.0e-4, hi: 1.0e-4}
  learning_rate: 1.0e-3
  batch_size: 8
  patience: 50
  max_epochs: 1000
  gradient_clip: 5.0
  anneal: false
paint_with: best-pk  # ours

inference:
  pk:
    <<: &posterior
      transforms: 5
      hidden_features: 128
      bounded: false
      anneal: false
      learning_rate: 1.0e-3
      validation_fraction: 0.2
      gradient_clip: 5.0  # sbi's default
      max_epochs: 10000  # ours
    k_bins: 37
    signed: false
    batch_size: 128
    patience: 120
  2d:
    <<: *posterior
    channels: [32, 64]
    batch_size: 128
    patience: 120
  3d:
    <<: *posterior
    channels: [32, 64]
    batch_size: 16
    patience: 35

# The talk's study.
velocity:
  boxes: {split: [75, 5, 5, 15]}  # ours
  gravity: {steps: 10, a_start: 0.1}
  spectrum_nodes: 48
  bias: [1, 3]
  galaxies: weights
  density: 1.0e-3  # ours
  distances: {kind: exact, share: 0.5, depth: 300, error: 0.2}
  inference:
    spectra: &velocity_posterior
      encoder: resnet
      flow: spline
      multipoles: false
      channels: [32, 64, 128, 256]
      latent: 64
      transforms: 4
      hidden_features: [256, 256, 256, 128]
      # All below are ours.
      members: 4
      learning_rate: 1.0e-3
      weight_decay: 0.01
      batch_size: 32
      gradient_clip: 5.0
      anneal: true
      max_epochs: 200
      patience: 200
    fields: {<<: *velocity_posterior, batch_size: 8}
  flow:
    linear: smoothed
    # All below are ours.
    width: 32
    guided: false
    learning_rate: 1.0e-3
    batch_size: 1
    gradient_clip: 1.0
    anneal: true
    max_epochs: 100
    patience: 100
  sampling: {steps: 20, samples: 16, boxes: 100}  # ours
