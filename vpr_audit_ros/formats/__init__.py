"""The forms in which cameras and image_transport send pixels."""
