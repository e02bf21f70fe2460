# The paper's scale, for a cluster. It names no `targets`, so the user has to.
spectra: {k_max: 120, nodes: 13}
target_boxes: {count: 750, side: 25, grid: 64, large: 27, transfer: 200}
inference_boxes: {side: 50, training: 80000, fiducial_points: 200, prior_points: 200}
keep_cubes: 30000
seeds_per_job: 200
targets_per_job: 10
threads_per_job: 8
velocity:
  boxes: {count: 2000, side: 1000, grid: 128, per_job: 20}
  gravity: {particles_per_voxel: 4}
