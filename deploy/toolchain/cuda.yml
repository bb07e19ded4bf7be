# Added to environment.yml for the CUDA build; a package named in both is taken from here.
# CUDA 12.9 is the last release that runs on Pascal and Volta cards.
dependencies:
  - python 3.13.*  # The only one for which PyTorch has all its CUDA 12.9 packages.
  - libtorch 2.10.* cuda129*
  - pytorch 2.10.* cuda129*
  - cuda-version 12.9.*
  - cuda-nvcc 12.9.*
  - cuda-libraries-dev 12.9.*
  - cuda-nvtx-dev 12.9.*
  - nccl 2.*
  # Not all of what these need resolves from conda-forge for this Python.
  - pip
  - pip:
      - safetensors==0.8.*
      - transformers==5.17.*
      - accelerate==1.13.*
      - peft==0.18.*
