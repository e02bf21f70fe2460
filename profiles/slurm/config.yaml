# snakemake --profile slurm. The account, partitions and GPUs are set in site.yaml.
configfile: site.yaml
executor: slurm
jobs: 200
scheduler: greedy
latency-wait: 60
# Each attempt asks for more memory and time, and a training continues where the last attempt stopped.
retries: 3
keep-going: true
rerun-incomplete: true
# Without software-env: a new conda environment is no reason to simulate every box again.
rerun-triggers: [mtime, params, input, code]
# This needs no accounting database. Where SLURM forgets finished jobs too soon, sacct is used instead.
slurm-status-command: squeue
slurm-init-seconds-before-status-checks: 20
