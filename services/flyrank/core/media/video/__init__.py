"""Video to moments. Call `formats.require("av")` before importing these. Times are microseconds."""
