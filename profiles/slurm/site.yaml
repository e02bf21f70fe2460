# All that depends on your cluster. docs/cluster.md explains each key.
cluster:
  account:  # by default, the one that you last used
  partition:  # by default, the cluster's
  gpu_partition:  # by default, the same
  gpu_request: gres  # gres (--gres=gpu:a100:1), gpus (--gpus=a100:1), or none for a cluster without GPUs
  gpu_model: a100  # leave empty for any
  gpu_constraint:  # for a site that chooses GPUs by --constraint
  max_hours: 24  # the partitions' wall-time limit
