# For the jobs that use `engine: fastpm`. fastpm.post-deploy.sh then installs the packages.
channels:
  - conda-forge
dependencies:
  - python=3.14
  - pip
  - c-compiler
  - cxx-compiler
  - make
  - openmpi
  - mpi4py
