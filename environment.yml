# The whole toolchain. `make` creates it in .toolchain/.
name: bitraster
channels:
  - conda-forge
  - nodefaults
dependencies:
  # Compilers and build tools
  - cuda-version=12.9
  - cuda-nvcc=12.9.86
  - cuda-cccl=12.9.27
  - cuda-cudart-dev=12.9
  - cuda-cudart-static=12.9
  - cuda-nvtx-dev=12.9
  - gxx_linux-64=14.4.0
  - sysroot_linux-64=2.28
  - cmake=4.4.4
  - ninja=1.13.2
  - ccache=4.14
  - patchelf=0.19.2
  # Libraries
  - libabseil=20260107.1
  - libgrpc=1.78.1
  - libprotobuf=6.33.5
  - nanobind=2.12.0
  - openssl=3.6.5
  - prometheus-cpp=1.3.0
  - tbb-devel=2023.1.0
  - xxhash=0.8.3 # gRPC holds its code, and this its licence.
  # Python client
  - python=3.12.15
  - grpcio=1.78.1
  - grpcio-tools=1.78.1
  - mapbox_earcut=2.1.0
  - numpy=2.5.4
  - pillow=12.3.0
  - pip=26.2.1
  - protobuf=6.33.5
  - pytorch-cpu=2.10.0
  - setuptools=84
  - tqdm=4.67
  - trimesh=5.1.1
  - typing_extensions=4
  - wheel=0.48.0
  # Go client
  - go-nocgo=1.25.10
  # The manual
  - furo=2024.8.6
  - myst-parser=5.0.0
  - sphinx=8.2.3
  # Tests and linters
  - buf=1.66.0
  - clang-22=22.1.0 # The headers that clang-tidy needs.
  - clang-tools=22.1.0
  - compiler-rt22=22.1.0 # Its sanitizers and libFuzzer.
  - docker-compose=5.5.1
  - docstring_parser=0.18.0
  - gmock=1.17.0
  - grpcurl=1.9.3
  - gtest=1.17.0
  - hypothesis=6.170.1
  - importlib_resources=7.1.0
  - jsonschema=4.26.0
  - kubernetes-helm=4.2.0
  - mypy=1.20.0
  - pytest=9.1.1
  - pyyaml=6.0.3
  - ruff=0.16.9
  # What conda-forge lacks: the client's extras, Kubernetes's schemas, and an example's other renderer.
  - pip:
      - DracoPy==2.2.0
      - OpenEXR==3.5.5
      - xatlas==0.0.11
      - kubernetes-validate==1.37.0
      - mitsuba==3.9.1
