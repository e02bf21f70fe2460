#!/bin/sh
# The Snakefile sets TRACERFIELD_PACKAGE to the package that it imported, from a checkout or a wheel alike.
set -eu
python -m pip install --quiet --requirement "$TRACERFIELD_PACKAGE/template/requirements.txt"
# A link, since a copy would go on running old code after an upgrade.
ln -s "$TRACERFIELD_PACKAGE" "$(python -c 'import site; print(site.getsitepackages()[0])')/tracerfield"
