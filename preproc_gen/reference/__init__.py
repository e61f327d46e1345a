"""The same job in OpenCV and Pillow. It shares no geometry or pixel code with the graph."""
