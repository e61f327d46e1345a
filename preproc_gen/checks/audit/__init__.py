"""This package runs `audit`, which works out what a preprocessing model does from its outputs.

The model under audit is called the subject. `observation.py` sends it probes, which are images
made to reveal one property each. `diagnosis.py` compares what they showed with a spec, and
reports each difference as a finding. `fixes.py` says how to remove the finding's cause.
"""
