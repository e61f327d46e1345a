"""This package writes the file of `infer --output`, and resumes a job from it.

The file has a record for each photo or video frame. Each record also stores a checksum of its photo
or video, and a stamp, which is a short text that identifies the pipeline and the options. A resumed
job uses these two to decide which records are still valid.
"""
