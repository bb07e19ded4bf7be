# The toolchain and every library, in one ABI. `make` installs them into .deps/.
# deploy/toolchain/cuda.yml lists what the CUDA build changes.
channels:
  - conda-forge
dependencies:
  # Building
  - gxx 14.*
  - cmake 4.*
  - ninja 1.13.*
  - ccache 4.*
  - mold 2.40.*
  # Packaging
  - patchelf 0.19.*
  - wheel 0.*
  - zstd 1.*
  # Libraries. gRPC brings Protocol Buffers 6.33 and Abseil 20260107.
  - libgrpc 1.80.*
  - libtorch 2.10.* cpu*
  - libsqlite 3.*
  - libpq 18.*
  - openssl 3.*
  - zlib 1.*
  - icu 78.*
  - yaml-cpp 0.8.*
  - cli11 2.7.*
  - nlohmann_json 3.12.*
  - pugixml 1.*
  - libarchive 3.*
  - libhwloc 2.*
  - libcurl 8.*
  - pcre2 10.*
  - libutf8proc 2.*
  - cpp-httplib 0.43.*
  - prometheus-cpp 1.3.*
  - aws-sdk-cpp 1.11.*
  # Tests
  - python 3.12.*
  - pytorch 2.10.* cpu*
  - numpy 2.*
  - safetensors 0.8.*
  - gtest 1.17.*
  - gmock 1.17.*
  - pytest 9.*
  - pytest-timeout 2.*
  - psutil 7.*
  - pyyaml 6.*
  - grpcurl 1.9.*
  - cuda-nvml-dev 12.9.*
  - jsonschema 4.*
  - postgresql 18.*
  - seaweedfs 4.*
  - boto3 1.*
  - compiler-rt22 22.1.*
  # The Python SDK, and the frameworks that jobs are tested with
  - grpcio 1.80.*
  - protobuf 6.33.*
  - pathspec 1.*
  - transformers 5.17.*
  - accelerate 1.*
  - lightning 2.*
  - peft 0.*
  # Linters
  - clang-22 22.1.*
  - clang-tools 22.1.*
  - buf 1.66.*
  - ruff 0.16.*
  - mypy 1.20.*
  - shellcheck 0.11.*
