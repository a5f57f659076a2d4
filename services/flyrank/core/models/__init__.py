"""The image and text towers, on each kind of device."""

import os

# Here, so that it precedes every import of the libraries that read it.
os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
# Behind a mirror this may be set to decades, which overflows the timer of the hub's HTTP client.
os.environ["HF_HUB_ETAG_TIMEOUT"] = str(min(int(os.getenv("HF_HUB_ETAG_TIMEOUT", "10")), 86_400))
