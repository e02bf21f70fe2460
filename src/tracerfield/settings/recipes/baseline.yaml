# The default's maps, scales and tests, with the paper's encoder, flow and training. It is laid over the size.

# The paper's emulators have no shot noise, and paint a larger box differently.
emulator:
  kind: joint
  symmetries: 48
  shifts: true
  # The means of the maps settle only as the rate falls. Having no norm, the network is unstable near a rate of 0.01.
  anneal: true
# The likelihood weighs all that a posterior can see, and P(k) only a part of it.
paint_with: best-loss

# A spectrum sees what a map does: one box, every scale, and the mean.
inference_boxes: {per_point: 1}
inference:
  # With shot noise, a cross spectrum can be negative.
  pk:
    <<: &held_out {validation_fraction: 0.1, calibration_fraction: 0.1, fine_tune: true}
    k_bins: all
    means: true
    signed: true
  2d: *held_out
  3d: *held_out

velocity:
  galaxies: sampled
  distances: {kind: sparse}
  inference: {spectra: {multipoles: true}, fields: {multipoles: true}}
  flow: {linear: wiener}

sizes:
  demo:
    target_boxes: {transfer_validation: 60}
  workstation:
    target_boxes: {transfer_validation: 300}
    # In half as many epochs, the maps' means do not yet follow the parameters closely.
    emulator: {max_epochs: 40, patience: 40}
    # To the paper's early stop, which that size cuts short.
    inference:
      pk: {patience: 120}
      2d: {batch_size: 128, patience: 120, max_epochs: 10000}
      3d: {patience: 35, max_epochs: 10000}
  full:
    target_boxes: {transfer_validation: 300}
    emulator: {max_epochs: 100, patience: 100}
    inference_boxes: {prior_points: 1000}
