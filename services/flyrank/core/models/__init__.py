"""The image and text towers, on each kind of device."""

import os

# Here, so that it precedes every import of the libraries that read it.
os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
