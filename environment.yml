# conda env create -f environment.yml && conda activate ctrlab && ctrlab report
# Without an NVIDIA driver this picks the CPU build of torch. For the GPU hash maps, add: conda install cupy
name: ctrlab
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - filelock
  - h5py
  - ipykernel
  - ipywidgets
  - jinja2
  - jupyterlab
  - matplotlib-base>=3.8
  - mistune>=3
  - nbformat
  - numba>=0.61
  - numpy>=2
  - pandas>=2.2
  - papermill>=2.6
  - pillow>=9.1
  - polars
  - psutil
  - pyarrow>=18
  - pydantic>=2
  - pygments
  - python-zlib-ng>=1
  - pytorch>=2.5
  - pyyaml
  - tqdm
  - xopen>=2.1
  - pip
  - pip:
      - -e .[peers]
