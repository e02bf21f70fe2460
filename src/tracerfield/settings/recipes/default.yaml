# It is laid over baseline.yaml. docs/measurements.md has the trials behind each choice.
inference:
  pk: &posterior
    encoder: statistics
    flow: mixture
    hidden_features: 64
    learning_rate: 1.0e-2
    weight_decay: 0.6
    batch_size: 64
    anneal: true
    max_epochs: 30
    patience: 30
    # While the rate is high, an epoch can suit the validation boxes by luck.
    settling_epochs: 24
    halvings: 2
  2d: *posterior
  3d: *posterior

velocity:
  inference:
    spectra: &velocity_posterior
      encoder: statistics
      flow: mixture
      hidden_features: [64]
      learning_rate: 1.0e-2
      weight_decay: 0.2
      batch_size: 64
      max_epochs: 60
      settling_epochs: 36
    fields: *velocity_posterior
  flow: {guided: true, learning_rate: 4.0e-3, muon: 5}
  sampling: {steps: 2}

sizes:
  demo:
    inference: {pk: &small {batch_size: 32, halvings: 0}, 2d: *small, 3d: {batch_size: 32, halvings: 1}}
    velocity:
      inference:
        spectra: &few {weight_decay: 0.6, batch_size: 32, max_epochs: 30, settling_epochs: 10}
        fields: *few
  workstation: &repeated
    inference: {pk: {trainings: 3}, 2d: {trainings: 3}, 3d: {trainings: 3}}
  full:
    <<: *repeated
    velocity: {flow: {width: 16, learning_rate: 2.0e-3, max_epochs: 10}}
