# marpipe with ASTRA. From the checkout: conda env create --file environment.yml
name: marpipe
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.14,<3.15
  - astra-toolbox>=2.5
  - charset-normalizer
  - cryptography
  - distributed
  - filelock
  - h5py
  - imagecodecs
  - jinja2
  - lazy-loader
  - matplotlib-base
  - numba
  - numpy
  - pillow
  - platformdirs
  - pooch
  - psutil
  - pydantic
  - pydicom
  - pytorch
  - pyyaml
  - rich
  - safetensors
  - scikit-image
  - scipy
  - simpleitk
  - tifffile
  - trimesh
  - typer
  - xraydb
  - pip
  - pip:
      - --editable .
