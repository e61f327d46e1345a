# NVIDIA's image, with the packages of the Python engine.
# For a Jetson, pass --build-arg BASE={image}-igpu
ARG BASE={image}
FROM $BASE
RUN pip install --no-cache-dir --only-binary=:all: {packages}
