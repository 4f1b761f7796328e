"""Camera geometry: calibration, stereo depth, and the relative pose of two keyframes."""
