# This image starts from NVIDIA's Triton image.
# For a Jetson, pass --build-arg BASE={image}-igpu
ARG BASE={image}
FROM $BASE
