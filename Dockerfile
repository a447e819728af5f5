# One image for CPU and CUDA: PyTorch's wheels carry the CUDA libraries, and `docker run --gpus all` adds the driver.
FROM python:3.11-slim

WORKDIR /src
COPY pyproject.toml setup.py README.md ./
COPY featurize featurize
COPY caption caption
COPY pipelines pipelines
COPY manifests manifests
RUN pip install --no-cache-dir ".[hf,ocr,s3,hdf5]"

# Weights and compiled kernels. Name the volume to keep them between runs: `docker run -v featurize-cache:/cache`.
# It is writable by any user, so that `docker run --user` works.
RUN mkdir --mode 1777 /cache
VOLUME /cache
ENV FEATURIZE_CACHE=/cache HOME=/tmp USER=featurize
WORKDIR /data
CMD ["featurize", "--help"]
