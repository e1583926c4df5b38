# marpipe with ASTRA. From the checkout: conda env create --file environment.yml
name: marpipe
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.11,<3.13
  - astra-toolbox>=2.4
  - charset-normalizer
  - cryptography
  - distributed
  - filelock
  - h5py>=3.11
  - imagecodecs
  - jinja2
  - lazy-loader>=0.6
  - matplotlib-base
  - numba
  - numpy
  - pillow
  - platformdirs
  - pooch
  - psutil
  - pydantic>=2.12
  - pydicom>=3.0.1
  - pytorch>=2.6
  - pyyaml
  - rich>=14
  - safetensors
  - scikit-image
  - scipy
  - simpleitk
  - tifffile
  - trimesh
  - typer>=0.19.1
  - xraydb
  - pip
  - pip:
      - --editable .
