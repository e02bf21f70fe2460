# For `snakemake --sdm conda`. tracerfield.post-deploy.sh then installs the package. The compilers and make build CLASS.
channels:
  - conda-forge
dependencies:
  - python=3.14
  - pip
  - c-compiler
  - cxx-compiler
  - make
