#!/bin/sh
set -eu
sh "$TRACERFIELD_PACKAGE/template/envs/tracerfield.post-deploy.sh"
# pmesh needs pfft-python, whose build downloads PFFT from GitHub.
python -m pip install --quiet pmesh==0.1.59
# fastpm asks for nbodykit, which no longer installs. Its force and LPT do without.
python -m pip install --quiet --no-deps --no-build-isolation fastpm==0.0.10
